import numpy as np
import pandas as pd
import pytest
import torch
from examples import animal_classifier, make_animals, make_chunks, parser, tagger

from sklearn_constrained import constraints as c
from sklearn_constrained.datasets import make_treebank


class Chain(c.Constraint):
    names = ("puppy is dog", "dog is animal")

    def __call__(self, p):
        return p[["puppy", "dog"]] - p[["dog", "animal"]]


def test_names_and_multipliers_follow_the_rules():
    def rule(p):
        return p["puppy"] - p["dog"]

    rules = [rule, Chain(), rule, c.TrainOnly(c.Implies("puppy", "dog", form="linear"))]
    model = animal_classifier(constraints=rules, alpha_lambda=1.0).fit(*make_animals())
    assert model.constraint_names_[:4] == [
        "rule",
        "puppy is dog",
        "dog is animal",
        "rule_2",
    ]
    np.testing.assert_allclose(
        model.multipliers_[[1, 3, 4]], model.multipliers_[0], rtol=1e-5
    )


def test_instances_are_hinged_before_they_are_summed():
    def rule(p):
        zeros = p[["dog", "cat"]] - p[["dog", "cat"]].detach()
        return zeros + torch.tensor([0.0 if p.hard else 0.5, -9.0])

    model = animal_classifier(constraints=rule).fit(*make_animals())
    assert model.history_[0, "soft_violation"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (
            lambda p: p["pupy"],
            r"<lambda>: Unknown label 'pupy'. The nearest are 'puppy'",
        ),
        (
            c.Implies("dog", "anmal"),
            r"Implies\('dog', 'anmal'\): Unknown label.*'animal'",
        ),
        (lambda p: p[0], "Unknown label 0"),
        (lambda p: p.context["sex"], "Unknown column or word field 'sex'"),
        (lambda p: p["dog"].mean(), r"<lambda> returned the shape \(\)"),
        (lambda p: 0.5, "<lambda> must return a tensor"),
        (lambda p: p["dog"] * torch.nan, r"constraints\[0\] gave NaN"),
        (
            lambda p: p["puppy"] / p["dog"] - 1,
            r"\[0\] gave NaN for row 0 on 0/1 predictions",
        ),
        (c.Implies, r"constraints\[0\] must be"),
        (c.ValidTransitions(), "rule for ConstrainedSequenceTagger"),
        (c.Leaf(["dog"]), "rule for StructuredSVMParser"),
    ],
)
def test_a_faulty_rule_is_named(rule, message):
    with pytest.raises(ValueError, match=message):
        animal_classifier(constraints=[rule]).fit(*make_animals())


def test_rules_of_the_tagger_see_no_padding():
    lengths = set()

    def rule(p):
        batch, n = p["chunk", "B-NP"].shape
        lengths.add(n)
        assert p["pos", ["NOUN", "DET"]].shape == p.targets.shape == (batch, n, 2)
        assert p.context["upos"].shape == p.inputs.fields["form"].shape == (batch, n)
        assert (p.context["upos"][:, -1] == "PUNCT").all()
        return p["B-NP"] - p[["DET", "ADJ", "NOUN"]].sum(-1)

    X, y = make_chunks()
    tagger(constraints=rule).fit(X, y)
    assert lengths == set(map(len, X))


def test_rules_of_the_parser_see_labelled_arcs():
    X, y = make_treebank(10, random_state=0)
    relations, calls = sorted({r for tree in y for r in tree.relations}), []

    def rule(p):
        batch, n, _ = p.tensor.shape
        assert p["obj"].shape == p.log_not["obj"].shape == (batch, n, n + 1)
        torch.testing.assert_close(p.tensor.sum(-1), torch.ones(batch, n))
        torch.testing.assert_close(p[relations].sum(-1), p.tensor)
        torch.testing.assert_close(p.log["obj"].exp(), p["obj"])
        calls.append(p.hard)
        return p["obj"].sum(1) - 1

    parser(constraints=rule).fit(X, y)
    assert set(calls) == {True, False}


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda p: (p["dog"] > 0.1).float(), "no gradient"),
        (lambda p: p["dog"].detach(), "no gradient"),
        (lambda p: np.maximum(p["dog"], 0), "Compute with torch alone"),
        (lambda p: max(0, p["dog"]), "Compute with torch alone"),
        (lambda p: p.tensor.sub_(1), "in place"),
        (lambda p: p[["puppy"]] - p["dog"], "pairs each with every other"),
    ],
)
@pytest.mark.filterwarnings("ignore:The gold labels", "ignore::DeprecationWarning")
def test_a_slip_that_would_leave_a_rule_idle_or_wrong_is_refused(rule, message):
    with pytest.raises(ValueError, match=message):
        animal_classifier(constraints=rule).fit(*make_animals())


def test_a_dict_names_the_rules_and_their_history():
    rules = {"mine": lambda p: p["puppy"] - p["dog"], "theirs": "dog -> animal"}
    model = animal_classifier(constraints=rules).fit(*make_animals())
    assert model.constraint_names_ == ["mine", "theirs"]
    assert (
        pd.DataFrame(model.dual_history_)["multipliers: mine"].iloc[-1]
        == model.multipliers_[0]
    )


def test_a_rule_of_the_parser_runs_on_made_up_probabilities():
    arcs = torch.zeros(1, 2, 3, 2)
    arcs[0, :, 0, 0] = 1
    p = c.Probabilities(arcs, ["nsubj", "obj"])
    assert p.tensor.shape == p["nsubj"].shape == (1, 2, 3)
    assert c.UniqueDependent(["nsubj"], form="linear")(p).max() == 1
