"""A rule that could never act is refused, with its remedy."""

import io

import numpy as np
import pandas as pd
import pytest
from examples import classifier, make_chunks, parser, tagger
from sklearn.dummy import DummyRegressor

from sklearn_constrained import ConstrainedRegressor
from sklearn_constrained.constraints import (
    ClassShares,
    Column,
    Hierarchy,
    MinRecall,
    TrainOnly,
    read_rules,
)
from sklearn_constrained.datasets import make_treebank
from sklearn_constrained.metrics import violation_report

X = pd.DataFrame({"status": ["bankrupt", "solvent"] * 20, "pay": np.arange(40.0)})
y = np.array(["decline", "approve"] * 20)


@pytest.mark.parametrize("kind", [str, "category"])
@pytest.mark.parametrize("test", ['== "bankrpt"', 'in ["solvent", "bankrpt"]'])
def test_a_misspelt_category_is_refused_unless_it_is_declared(kind, test):
    model = classifier(constraints=f"status {test} -> not approve")
    with pytest.raises(ValueError, match=r"'bankrpt'.* Did you mean 'bankrupt'"):
        model.fit(X.astype({"status": kind}), y)
    declared = pd.CategoricalDtype(["bankrupt", "solvent", "bankrpt"])
    model.fit(X.astype({"status": declared}), np.where(X.pay < 2, "approve", "decline"))
    assert violation_report(model, X[:1]).total == 0


def test_a_count_within_one_word_is_refused():
    with pytest.raises(ValueError, match="UniqueDependent"):
        parser(constraints="at_most(1, nsubj)").fit(*make_treebank(5))
    with pytest.raises(ValueError, match="AtMostOnce"):
        tagger(constraints="at_most(1, B-NP)").fit(*make_chunks(5))


def test_heuristics_for_one_class_need_shares():
    rules, names = ["usually(pay < 9 -> decline)"], ["approve", "decline"]
    with pytest.raises(ValueError, match="never for 'approve'"):
        classifier(constraints=rules, label_names=names).fit(X, None)
    rules.append(ClassShares({"approve": 0.5, "decline": 0.5}))
    assert set(classifier(constraints=rules).fit(X, None).predict(X)) == set(names)


def test_a_monotone_rule_must_choose_between_two_named_classes():
    with pytest.raises(ValueError, match="'approve' or about 'decline'"):
        classifier(constraints="increasing(pay)").fit(X, y)


def test_a_number_that_is_also_a_name_is_refused_and_a_true_rule_is_not():
    Y = pd.DataFrame([[33, 10, 20]] * 2, columns=["total", "101", "102"])

    def reconciled(rules):
        return (
            ConstrainedRegressor(DummyRegressor(), constraints=rules)
            .fit(X[:2], Y)
            .predict(X[:1])
        )

    with pytest.raises(ValueError, match="Write `101` for the output"):
        reconciled("total == 101 + 102")
    rules = ["total == `101` + `102`", Column("total") == 1 * Column("total")]
    np.testing.assert_allclose(reconciled(rules), [[32, 11, 21]])


@pytest.mark.parametrize(
    "rule", [MinRecall("approve", 0.9), "usually(pay < 9 -> decline)"]
)
def test_a_rule_that_needs_a_fit_cannot_be_added_afterwards(rule):
    model = classifier().fit(X, y)
    expected = model.predict(X)
    with pytest.raises(ValueError, match="added after the fit"):
        model.set_params(constraints=rule).predict(X)
    assert (model.set_params(constraints=TrainOnly(rule)).predict(X) == expected).all()


def test_a_logic_rule_cannot_be_added_to_a_fitted_parser():
    sentences, trees = make_treebank(5)
    model = (
        parser().fit(sentences, trees).set_params(constraints='upos == "DET" -> det')
    )
    with pytest.raises(ValueError, match="added after the fit"):
        model.predict(sentences)


def test_an_empty_file_of_rules_is_refused():
    with pytest.raises(ValueError, match="holds no rule"):
        read_rules(io.StringIO("# nothing yet\n"))


def test_a_table_of_labels_is_read_in_one_case():
    table = pd.DataFrame({"Child": ["golf", "tennis"], "Parent": ["sport", "sport"]})
    assert Hierarchy.from_table(table).names == [
        "golf implies sport",
        "tennis implies sport",
    ]
    with pytest.raises(ValueError, match="both 'sport' and 'Sport'"):
        Hierarchy.from_table(table.assign(Parent=["sport", "Sport"]))
    with pytest.raises(ValueError, match=r"columns \['a', 'b'\]"):
        Hierarchy.from_table(table.set_axis(["a", "b"], axis=1))
