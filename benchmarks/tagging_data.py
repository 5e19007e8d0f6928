"""The sentences and rules of the SRL and NER experiments."""

import functools
import gzip
import json

import numpy as np
from common import data_folder

from sklearn_constrained.constraints import (
    AnyOf,
    AtMostOnce,
    Implies,
    SpanBoundaries,
    ValidTransitions,
    candidate_boundaries,
)
from sklearn_constrained.datasets import Sentence, read_conll, read_conllu

HUNGARIAN, ENGLISH = "ner_hungarian_nerkor", "ner_english_ewt"


@functools.cache
def read_srl(split):
    """Return, for each sentence, its (words, tags) with one predicate marked."""
    sentences, trees = read_conllu(data_folder("ud_english_ewt") / f"{split}.conllu.gz")
    parsed = {
        sentence.metadata["sent_id"]: (sentence.field("form"), tree)
        for sentence, tree in zip(sentences, trees, strict=True)
    }
    by_sentence = {}
    with gzip.open(data_folder("srl_english_ewt") / f"{split}.jsonl.gz", "rt") as lines:
        for row in map(json.loads, lines):
            words, predicate = row["tokens"], row["predicate"]
            forms, tree = parsed.get(row["sent_id"], ((), None))
            # The few sentences that the treebank splits otherwise allow any span.
            starts = ends = [True] * len(words)
            if len(forms) == len(words):
                starts, ends = candidate_boundaries(tree, predicate)
            marker = [word == predicate for word in range(len(words))]
            sentence = Sentence(words).with_fields(
                predicate=marker, starts=starts, ends=ends
            )
            by_sentence.setdefault(row["sent_id"], []).append((sentence, row["tags"]))
    return list(by_sentence.values())


def srl_split(split, share=1.0, seed=0):
    """Return X and y of a share of the sentences, and X of the rest."""
    groups = read_srl(split)
    order = np.random.default_rng(seed).permutation(len(groups))
    chosen, rest = np.split(order, [round(share * len(groups))])
    X, y = zip(*(pair for i in chosen for pair in groups[i]), strict=True)
    return list(X), list(y), [sentence for i in rest for sentence, _ in groups[i]]


def srl_rules(y):
    roles = [f"ARG{i}" for i in range(6) if any(f"B-ARG{i}" in tags for tags in y)]
    return [ValidTransitions(), AtMostOnce(roles), SpanBoundaries("starts", "ends")]


@functools.cache
def read_ner(name, split):
    path = data_folder(name) / f"{split}.tsv.gz"
    return read_conll(path, columns=["form", "pos", "ner"], targets=["ner", "pos"])


def gold_spans(tags):
    """Return (label, start, end) of each BIO span. A stray I- tag begins one."""
    spans = []
    for word, (before, tag) in enumerate(zip(["O", *tags], tags, strict=False)):
        label = tag[2:]
        if tag.startswith("I-") and before[2:] == label:
            spans[-1] = (label, spans[-1][1], word + 1)
        elif tag != "O":
            spans.append((label, word, word + 1))
    return spans


def ner_splits(name, size, seed):
    """Return the labelled data, the unlabelled sentences, and the dev and test data.

    English has no train file: 400 sentences of its dev file are held out, the labelled
    ones come from the rest, and the unlabelled ones from the treebank.
    """
    pool = read_ner(name, "train" if name == HUNGARIAN else "dev")
    dev = read_ner(name, "dev")
    rows = np.arange(len(pool[0]))
    if name == ENGLISH:
        held, rows = np.split(np.random.default_rng(0).permutation(rows), [400])
        dev = [[part[i] for i in held] for part in pool]
    chosen, rest = np.split(np.random.default_rng(seed).permutation(rows), [size])
    unlabelled = [pool[0][i] for i in rest]
    if name == ENGLISH:
        unlabelled = read_conllu(data_folder("ud_english_ewt") / "train.conllu.gz")[0]
    labelled = [[part[i] for i in chosen] for part in pool]
    return labelled, unlabelled, {"dev": dev, "test": read_ner(name, "test")}


def ner_rules(y, kinds=("transitions", "entity", "proper")):
    """Read the rules off the labelled sentences; keep those that hold 9 times in 10."""
    pairs = [pair for tags in y for pair in zip(tags["ner"], tags["pos"], strict=True)]
    entities = sorted({tag for tag, _ in pairs} - {"O"})
    rules = [ValidTransitions(task="ner")] if "transitions" in kinds else []
    for entity in entities if "entity" in kinds else []:
        seen = sorted({pos for tag, pos in pairs if tag == entity})
        if np.mean([pos == "PROPN" for tag, pos in pairs if tag == entity]) >= 0.9:
            seen = ["PROPN"]
        rules.append(Implies(("ner", entity), AnyOf([("pos", pos) for pos in seen])))
    if (
        "proper" in kinds
        and np.mean([t != "O" for t, pos in pairs if pos == "PROPN"]) >= 0.9
    ):
        rules.append(
            Implies(("pos", "PROPN"), AnyOf([("ner", tag) for tag in entities]))
        )
    return rules
