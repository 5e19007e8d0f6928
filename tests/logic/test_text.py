import io

import numpy as np
import pytest
from examples import ANIMAL_RULES, animal_classifier, assert_same_state, make_animals
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_constrained import constraints as c
from sklearn_constrained.constraints import Column, parse_rules, read_rules
from sklearn_constrained.metrics import violation_report

values = (
    st.text(max_size=4)
    | st.integers()
    | st.booleans()
    | st.floats(allow_nan=False, allow_infinity=False)
)
values |= st.sampled_from(
    ["not", "OR", "B-PER", "a/b", "1e3", "any_of", "at_most", "a.b"]
)
names = st.text(
    st.characters(categories=["L", "N", "P", "S"]) | st.just(" "), max_size=4
) | st.integers(0, 9)
comparisons = st.builds(
    lambda name, method, value: getattr(Column(name), method)(value),
    names,
    st.sampled_from(["__lt__", "__le__", "__gt__", "__ge__", "__eq__", "__ne__"]),
    values,
) | st.builds(
    lambda name, own: Column(name).isin(own), names, st.lists(values, min_size=1)
)
operands = st.recursive(
    values | comparisons | st.tuples(names, values),
    lambda inner: (
        st.builds(c.Not, inner)
        | st.builds(c.AnyOf, st.lists(inner, min_size=1, max_size=3))
        | st.builds(c.AllOf, st.lists(inner, min_size=1, max_size=3))
    ),
    max_leaves=5,
)
groups = st.lists(operands, min_size=1, max_size=3)
title = st.none() | names
rules = st.one_of(
    *(st.builds(kind, operands, operands, name=title) for kind in (c.Implies, c.Iff)),
    *(
        st.builds(kind, groups, name=title)
        for kind in (c.ExactlyOne, c.AtLeastOne, c.MutuallyExclusive)
    ),
    st.builds(c.AtMost, st.integers(0, 3), groups, name=title),
)


@settings(max_examples=300)
@given(rules)
def test_text_parses_back_to_the_same_rule(rule):
    assert parse_rules(str(rule)) == [rule]


@settings(max_examples=400)
@given(
    st.lists(
        st.sampled_from(
            [*"ab1()[],:'\"`#<=-\\ ", "->", " not ", " in ", " or ", "at_most(", "\n"]
        )
        | st.text(max_size=1)
    )
)
def test_any_text_gives_rules_or_names_a_place(pieces):
    try:
        found = parse_rules("".join(pieces))
    except ValueError as error:
        found = str(error)
    assert (
        found.startswith("line ")
        if isinstance(found, str)
        else all(map(callable, found))
    )


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (
            "a or b and not c -> d",
            c.Implies(c.AnyOf(["a", c.AllOf(["b", c.Not("c")])]), "d"),
        ),
        ("a AND b → “new york”  # why", c.Implies(c.AllOf(["a", "b"]), "new york")),
        ("not (a and b)", c.AtLeastOne([c.Not(c.AllOf(["a", "b"]))])),
        ("a -> (b -> c)", c.Implies("a", c.AnyOf([c.Not("b"), "c"]))),
        (
            "`rule 1`: `net pay` >= -1.5 <-> B-PER",
            c.Iff(Column("net pay") >= -1.5, "B-PER", name="rule 1"),
        ),
        (
            "not land in (DE, 'FR') -> 3",
            c.Implies(c.Not(Column("land").isin(["DE", "FR"])), 3),
        ),
        ("At_Most(2, a, b,)", c.AtMost(2, ["a", "b"])),
    ],
)
def test_text_means_what_it_says(text, rule):
    assert parse_rules(text) == [rule]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_an_editor_saves_it(encoding):
    file = io.BytesIO(
        "# Pets\r\n\r\npuppy -> dog\r\nexactly_one(dog, cat)".encode(encoding)
    )
    assert read_rules(file) == [c.Implies("puppy", "dog"), c.ExactlyOne(["dog", "cat"])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a -> not >50K", "column 10: expected a label, .* in quotes"),
        ("a -> b\na -> ", "line 2, column 6: expected a label, found the end"),
        ("new york -> city", "line 1, column 5: .*in quotes"),
        ("a -> b -> c", "column 8: expected the end of the rule"),
        ("age = 3 -> a", "column 5: .*write =="),
        ("a -> 'b", "column 6: .* is never closed"),
        ("__import__('os')", "column 1: '__import__' is no function"),
        ("(" * 5000, "nests more than 100 levels"),
        ("a" * 1_000_001, "longer than 1,000,000"),
    ],
    ids=range(9),
)
def test_a_mistake_is_placed(text, message):
    with pytest.raises(ValueError, match=message):
        parse_rules(text)


@pytest.mark.parametrize("wrap", [str, parse_rules])
def test_an_unknown_label_is_placed_with_the_nearest(wrap):
    model = animal_classifier(constraints=wrap("puppy -> dog\ndog -> anmal"))
    with pytest.raises(ValueError, match=r"line 2, column 8.*nearest are 'animal'"):
        model.fit(*make_animals())


def test_text_trains_like_the_rules_it_states():
    X, Y = make_animals()
    text = animal_classifier(constraints=list(map(str, ANIMAL_RULES))).fit(X, Y)
    assert_same_state(text, animal_classifier().fit(X, Y))


def test_names_show_in_reports():
    rules = [
        "young: puppy -> dog",
        c.Hierarchy([("dog", "animal")], name="zoo"),
        c.TrainOnly("cat -> animal", name="soft"),
        c.MaxRate("cat", 1.0, name="few"),
    ]
    X, Y = make_animals()
    report = violation_report(animal_classifier(constraints=rules).fit(X, Y), X)
    assert list(report) == ["young", "zoo: dog implies animal", "soft", "few"]


@pytest.mark.parametrize("depth", [100, 101, 5000])
def test_nesting_has_a_limit(depth):
    operand = "puppy"
    for level in range(depth):
        operand = (c.AnyOf, c.AllOf)[level % 2]([operand, "puppy"])
    model = animal_classifier(
        constraints=c.Implies(operand, "dog"), output_space="valid"
    )
    X, Y = make_animals()
    if depth > 100:
        with pytest.raises(ValueError, match="nests more than 100 levels"):
            model.fit(X, Y)
    else:
        assert (np.diff(model.fit(X, Y).predict(X)[:, :2]) >= 0).all()


def test_a_name_may_have_several_words():
    assert c.parse_rules("large loans: a -> b") == [
        c.Implies("a", "b", name="large loans")
    ]
