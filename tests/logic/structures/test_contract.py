"""Every method of every structure equals enumeration, under random rules and evidence."""

import itertools

import numpy as np
import pytest
import torch
from enumeration import all_trees, hinge_losses
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from truth import logic_holds, random_logic_rule, sequence_holds, tags_of

from sklearn_constrained import constraints as c
from sklearn_constrained._core.loss import TaskLoss
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._core.structures.valid_outputs import (
    ValidOutputs,
    bind_enforceable,
)
from sklearn_constrained._data.columns import Columns, Context
from sklearn_constrained._logic.compiler import compiler
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._logic.structures.label_sets import LabelSets, SeveralClasses
from sklearn_constrained._methods.hinge import Hinge
from sklearn_constrained._tasks.parser.structures.trees import Trees
from sklearn_constrained._tasks.tagger.structures.tags import Tags

LABELS = list("abcdef")
SUBSETS = np.array(list(itertools.product((0, 1), repeat=6)))


def one_each(*sizes):
    return np.array([np.concatenate(x) for x in itertools.product(*map(np.eye, sizes))])


def under_logic(space, labels, outputs, rules, flag):
    """Return the structure, its outputs and the evidence on the input; None if empty."""
    held = ["flag"] if flag else []
    valid = [
        row
        for row in outputs
        if all(logic_holds(r, {*itertools.compress(LABELS, row), *held}) for r in rules)
    ]
    if not valid:
        return None
    restricted = ValidOutputs(space, bind_enforceable(rules, Scope(labels, "sample")))
    facts = restricted.facts(Context(Columns.of_dict({"flag": np.array([int(flag)])})))
    return restricted.structure, np.array(valid), Evidence(facts=facts)


def random_rules(rng, count):
    return [
        random_logic_rule(rng, [*LABELS, c.Column("flag") == 1]) for _ in range(count)
    ]


def label_sets(rng, rules=None):
    rules = random_rules(rng, rng.integers(4)) if rules is None else rules
    labels = LabelIndex({None: LABELS}, exclusive=False)
    return under_logic(LabelSets(6), labels, SUBSETS, rules, rng.random() < 0.5)


def label_tree(rng):
    edges = [(LABELS[i], LABELS[rng.integers(i)]) for i in range(2, 6)]
    flags = {"exhaustive": rng.random() < 0.5, "exclusive": rng.random() < 0.5}
    top = [c.ExactlyOne, c.AtLeastOne, c.MutuallyExclusive][rng.integers(3)]
    return label_sets(
        rng, [c.Hierarchy(edges, **flags), top(["a", "b"])][: rng.integers(1, 3)]
    )


def implications(rng):
    return label_sets(rng, [c.Implies(*rng.permutation(LABELS)[:2]) for _ in range(7)])


def at_most(rng):
    return label_sets(rng, [c.AtMost(int(rng.integers(6)), LABELS[1:])])


def classes(rng):
    labels = LabelIndex({None: LABELS}, exclusive=True)
    return under_logic(
        Classes(6),
        labels,
        one_each(6),
        random_rules(rng, rng.integers(2)),
        rng.random() < 0.5,
    )


def several_classes(rng):
    labels = LabelIndex({0: "ab", 1: "cdef"}, exclusive=True)
    rules = random_rules(rng, rng.integers(3))
    return under_logic(
        SeveralClasses(labels), labels, one_each(2, 4), rules, rng.random() < 0.5
    )


def tags(rng, with_counts=False):
    scheme = rng.choice(["BIO", "IOBES", "IOB1", "IO"])
    n = rng.integers(1, 4)
    names = tags_of({"IOB1": "BIO"}.get(scheme, scheme))
    fields = dict(
        zip(("starts", "ends", "flag"), rng.random((3, n)) < 0.7, strict=True)
    )
    spans = [c.ValidTransitions(scheme), c.SpanBoundaries("starts", "ends")]
    spans += [c.AtMostOnce(["X", "Y"]), c.Requires("X", "Y")] * with_counts
    spans = [rule for rule in spans if rng.random() < 0.7]
    logic = [c.Implies("I-X", "n"), c.Implies(c.Column("flag") == 1, c.Not("I-Y"))]
    logic = [rule for rule in logic if rng.random() < 0.4]
    words = [
        [
            (tag, pos)
            for tag in names
            for pos in "nv"
            if all(logic_holds(r, {tag, pos, flag and "flag"}) for r in logic)
        ]
        for flag in fields["flag"]
    ]
    valid = [
        [[x in word for x in (*names, "n", "v")] for word in row]
        for row in itertools.product(*words)
        if all(
            sequence_holds(r, [t for t, _ in row], fields | {"scheme": scheme})
            for r in spans
        )
    ]
    seen = {"span": {"BIO": "IOB2"}.get(scheme, scheme)}
    labels = LabelIndex({"span": names, "pos": "nv"}, exclusive=True, schemes=seen)
    restricted = ValidOutputs(
        Tags(labels), bind_enforceable(spans + logic, Scope(labels, "word"))
    )
    facts = restricted.facts(
        Context(Columns.of_dict({k: v[None].astype(int) for k, v in fields.items()}))
    )
    return restricted.structure, np.array(valid), Evidence(None, np.array([n]), facts)


def trees(rng, projective):
    n = rng.integers(1, 6)
    outputs = np.eye(n + 1)[all_trees(n, projective)]
    return Trees(projective=projective), outputs, Evidence(None, np.array([n]))


KINDS = {
    f.__name__: f
    for f in (
        label_sets,
        label_tree,
        implications,
        at_most,
        classes,
        several_classes,
        tags,
    )
} | {
    "projective": lambda rng: trees(rng, True),
    "crossing": lambda rng: trees(rng, False),
}
kinds = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


def problems(make, count=40):
    """Yield a structure, its outputs that agree with the evidence, scores and evidence."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        made = make(rng)
        if made is None:
            continue
        structure, outputs, evidence = made
        scores = rng.normal(size=outputs.shape[1:]) * rng.choice([0.5, 3, 1e4])
        scores = scores.round() if rng.random() < 0.3 else scores
        if rng.random() < 0.6:
            # Mostly from a valid output, and sometimes from none.
            source = (
                outputs[rng.integers(len(outputs))]
                if rng.random() < 0.8
                else rng.random(scores.shape) < 0.2
            )
            known = np.where(rng.random(scores.shape) < 0.3, source, -1).astype(np.int8)
            agrees = ((outputs == known) | (known < 0)).reshape(len(outputs), -1).all(1)
            outputs = outputs[agrees]
            evidence = evidence.knowing(known[None])
        totals = np.array([(row * scores).sum() for row in outputs])
        yield structure, outputs, totals, scores[None], evidence


def assert_maximises(make, count=40):
    for structure, outputs, totals, scores, evidence in problems(make, count):
        (best,) = Distribution(structure, torch.tensor(scores), evidence).argmax()
        if len(outputs):
            assert any((best == row).all() for row in outputs)
            assert_allclose((best * scores).sum(), totals.max(), atol=1e-6)
        else:
            assert (best == -1).all()


@kinds
def test_argmax(make):
    assert_maximises(make)


def test_argmax_under_counts_of_spans():
    assert_maximises(lambda rng: tags(rng, with_counts=True), 120)


@kinds
def test_log_partition_and_marginals(make):
    for structure, outputs, totals, scores, evidence in problems(make):
        log_z = structure.log_partition(torch.tensor(scores), evidence).item()
        if not len(outputs):
            assert log_z == -np.inf
            continue
        assert_allclose(log_z, logsumexp(totals), atol=1e-9)
        marginals = structure.marginals(torch.tensor(scores), evidence)[0]
        assert_allclose(marginals, np.tensordot(softmax(totals), outputs, 1), atol=1e-9)


@pytest.mark.parametrize("compiles", [True, False])
@pytest.mark.parametrize("kind", list(KINDS)[:6])
def test_top_k(kind, compiles, monkeypatch):
    if not compiles:
        monkeypatch.setattr(compiler, "MAX_VARIABLES", 0)
    for structure, outputs, totals, scores, evidence in problems(
        KINDS[kind], 40 if compiles else 8
    ):
        (found,) = structure.top_k(scores, evidence, 5)
        count = min(len(outputs), 5)
        assert (found[count:] == -1).all()
        assert len({row.tobytes() for row in found[:count]}) == count
        assert all((row == outputs).all(1).any() for row in found[:count])
        assert_allclose(
            found[:count] @ scores[0], np.sort(totals)[::-1][:count], atol=1e-6
        )


@pytest.mark.parametrize("make", [label_sets, several_classes])
def test_argmax_of_logic_that_does_not_compile(make, monkeypatch):
    monkeypatch.setattr(compiler, "MAX_VARIABLES", 0)
    assert_maximises(make)


@kinds
def test_gradients(make):
    for structure, outputs, _, scores, evidence in problems(make, 5):
        if len(outputs):
            start = torch.tensor(scores / max(abs(scores).max(), 1), requires_grad=True)
            for method in (structure.log_partition, structure.marginals):
                assert torch.autograd.gradcheck(
                    lambda x, f=method, e=evidence: f(x, e), start, fast_mode=True
                )


@kinds
@pytest.mark.parametrize("rescaling", ["margin", "slack", "slack-margin"])
def test_hinge_losses_compare_gold_with_valid_rivals(make, rescaling):
    rng = np.random.default_rng(0)
    for _ in range(25):
        made = make(rng)
        if made is None or len(made[0].independent_factors()) > 1:
            continue
        structure, outputs, evidence = made
        outputs = outputs.astype(np.int8)
        gold = outputs[rng.integers(len(outputs))]
        scores = rng.normal(size=gold.shape) + rng.uniform(0, 3) * (2 * gold - 1)
        changes = (outputs - gold).reshape(len(outputs), -1)
        is_set = isinstance(structure.unrestricted, LabelSets)
        errors = (abs(changes) if is_set else changes.clip(min=0)).sum(1)
        expected = hinge_losses(-changes @ scores.ravel(), 1.5 * errors)[rescaling]
        loss = TaskLoss(Hinge(rescaling, exact=True), 1.5)
        found = loss(
            Distribution(structure, torch.tensor(scores[None]), evidence), gold[None]
        )
        assert found.item() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("projective", [True, False])
def test_sentences_of_a_batch_do_not_affect_each_other(projective):
    rng = np.random.default_rng(0)
    structure = Trees(projective=projective)
    scores = 3 * rng.normal(size=(40, 30, 31))
    lengths = rng.integers(1, 31, 40)
    log_z, marginals = structure.add_up(scores, Evidence(None, lengths))
    for i, n in enumerate(lengths):
        alone = structure.add_up(scores[[i], :n, : n + 1], Evidence(None, lengths[[i]]))
        assert_allclose(log_z[i], alone[0][0])
        assert_allclose(marginals[i], np.pad(alone[1][0], (0, 30 - n)), atol=1e-12)
        assert_allclose(marginals[i, :n].sum(1), 1)
