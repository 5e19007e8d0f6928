import numpy as np
import pytest
from seqeval.metrics import f1_score
from truth import tags_of

from sklearn_constrained.metrics import span_f1_score


@pytest.mark.parametrize("scheme", ["BIO", "IOBES"])
def test_f1_equals_seqeval(scheme):
    rng, tags = np.random.default_rng(0), tags_of(scheme, ["PER", "ARGM-TMP"])
    for _ in range(50):
        gold = rng.choice(tags, (5, 6))
        guess = np.where(
            rng.random(gold.shape) < 0.7, gold, rng.choice(tags, gold.shape)
        )
        expected = f1_score(gold.tolist(), guess.tolist())
        assert span_f1_score(gold, guess) == pytest.approx(expected)
        as_bioul = (
            np.char.replace(np.char.replace(x, "E-", "L-"), "S-", "U-")
            for x in (gold, guess)
        )
        assert span_f1_score(*as_bioul) == pytest.approx(expected)


def test_tasks_and_unknown_tags():
    gold = [{"a": ["B-X", None], "b": ["O", "B-Y"]}, None]
    guess = [{"a": ["B-X", "B-X"], "b": ["B-Y", "O"]}] * 2
    assert (span_f1_score(gold, guess), span_f1_score(gold, guess, task="b")) == (1, 0)


@pytest.mark.parametrize(
    ("gold", "message"),
    [
        ([["NOUN"]], r"y_true\[0\] has the tag 'NOUN'"),
        ([["O", "O"]], "has 2 tags"),
        (["O"], "is a string"),
    ],
)
def test_bad_tags_are_named(gold, message):
    with pytest.raises(ValueError, match=message):
        span_f1_score(gold, [["O"]])
