"""Taxonomies as files and other tools have them."""

import networkx as nx
import pandas as pd
import pytest

from sklearn_constrained.constraints import Hierarchy

EXPECTED = ["golf implies sport", "tennis implies sport"]
TIERS = pd.DataFrame(
    {"id": [7, 8, 9], "Tier 1": ["sport"] * 3, "Tier 2": [None, "golf", "tennis"]}
)
PAIRS = pd.DataFrame({"broader": ["sport", "sport"], "term": ["golf", "tennis"]})


@pytest.mark.parametrize(
    "build",
    [
        lambda: Hierarchy.from_table(TIERS),
        lambda: Hierarchy.from_table(TIERS, levels=["Tier 1", "Tier 2"]),
        lambda: Hierarchy.from_table(PAIRS, child="term", parent="broader"),
        lambda: Hierarchy(PAIRS),
        lambda: Hierarchy.from_paths(
            ["# Version 2", "", "1 - sport > golf", "2 - sport > tennis"]
        ),
        lambda: Hierarchy.from_paths(["/sport/golf", "/sport/tennis"], sep="/"),
    ],
)
def test_every_source_gives_the_same_tree(build):
    assert build().names == EXPECTED


def test_codes_keep_one_spelling_beside_blanks_and_letters():
    table = pd.DataFrame({"code": ["1", "11", "1X"], "parent": [None, 1.0, 1.0]})
    assert Hierarchy(table).edges == [("1", None), ("11", "1"), ("1X", "1")]


def test_only_the_chosen_relations_of_a_graph_imply():
    graph = nx.MultiDiGraph(
        [
            ("golf", "sport", "is_a"),
            ("tennis", "sport", "is_a"),
            ("rain", "golf", "regulates"),
        ]
    )
    with pytest.raises(ValueError, match="relations="):
        Hierarchy.from_graph(graph, direction="child_to_parent")
    assert (
        Hierarchy.from_graph(
            graph, direction="child_to_parent", relations=["is_a"]
        ).names
        == EXPECTED
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Hierarchy.from_paths(["sport/golf", "sport/tennis"]), "sep='/'"),
        (
            lambda: Hierarchy.from_dict({"sport": ["other"], "arts": ["other"]}),
            "under both",
        ),
        (
            lambda: Hierarchy.from_dict({"name": "a", "children": [{"name": "b"}]}),
            "records",
        ),
        (lambda: Hierarchy.from_table(PAIRS), "either levels, or both"),
    ],
)
def test_a_source_with_two_readings_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
