"""Valid tags from a pretrained model's logits, and a tagger with a list of names.

Usage: python other_taggers.py [logits] [names] [times]
"""

import sys
import time
import warnings

import numpy as np
import torch
from common import CACHE, SEEDS, print_table, race, remembered, spread
from tagging import NER
from tagging_data import ENGLISH, HUNGARIAN, gold_spans, read_ner

from sklearn_constrained import ConstrainedSequenceTagger
from sklearn_constrained.constraints import Gazetteer, ValidTransitions
from sklearn_constrained.metrics import span_f1_score, violation_report_from_predictions
from sklearn_constrained.structures import ValidTagSequences

MODEL = "dslim/bert-base-NER"


@torch.inference_mode()
def scored_batches():
    """Return the tags' names, batches of (rows, logits, mask), and the model's seconds."""
    if not (path := CACHE / "logits.pt").exists():
        from transformers import AutoModelForTokenClassification, AutoTokenizer

        model = AutoModelForTokenClassification.from_pretrained(MODEL).eval()
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        words, batches, seconds = (
            [list(x.field("form")) for x in read_ner(ENGLISH, "test")[0]],
            [],
            0.0,
        )
        for rows in torch.tensor(list(map(len, words))).argsort().split(32):
            pieces = tokenizer(
                [words[i] for i in rows],
                is_split_into_words=True,
                padding=True,
                return_tensors="pt",
            )
            numbers = torch.tensor(
                [
                    [-1 if x is None else x for x in pieces.word_ids(i)]
                    for i in range(len(rows))
                ]
            )
            start = time.process_time()
            logits = model(**pieces).logits
            seconds += time.process_time() - start
            batches.append(
                (
                    rows.tolist(),
                    logits,
                    (numbers >= 0) & (numbers != numbers.roll(1, 1)),
                )
            )
        torch.save((model.config.id2label, batches, seconds), path)
    return torch.load(path)


def logits():
    (names, batches, _), gold = scored_batches(), read_ner(ENGLISH, "test")[1]
    valid, table = ValidTagSequences(ValidTransitions(), names), []
    for method, decode in {
        "argmax": lambda x, _: x.argmax(-1),
        "valid": valid.argmax,
    }.items():
        found, wanted = [], []
        for rows, scores, mask in batches:
            found += [
                [names[x] for x in tags[is_word].tolist()]
                for tags, is_word in zip(decode(scores, mask), mask, strict=True)
            ]
            wanted += [gold[i]["ner"] for i in rows]
        broken = violation_report_from_predictions(
            found, constraints=ValidTransitions("IOB2")
        )
        # The gold tags have no type MISC.
        found = [["O" if "MISC" in x else x for x in tags] for tags in found]
        table.append(
            {
                "": method,
                "invalid transitions": broken.total,
                "F1": f"{span_f1_score(wanted, found):.3f}",
            }
        )
    print_table(table)


def listed_names(sentences, y):
    """List the names that have one type in these sentences, and occur as nothing else."""
    types = {}
    for sentence, tags in zip(sentences, y, strict=True):
        words = sentence.field("form")
        for label, start, end in gold_spans(tags["ner"]):
            types.setdefault(" ".join(words[start:end]), set()).add(label)
        for word in (
            word for word, tag in zip(words, tags["ner"], strict=True) if tag == "O"
        ):
            types.setdefault(word, set()).add(None)
    return {name: min(x) for name, x in types.items() if len(x) == 1 and None not in x}


def with_list(method, seed, split):
    (X, y), (new, gold) = read_ner(HUNGARIAN, "train"), read_ner(HUNGARIAN, split)
    few, rest = np.split(np.random.default_rng(seed).permutation(len(X)), [100])
    names = Gazetteer(listed_names([X[i] for i in rest], [y[i] for i in rest]))
    tags, gold = sorted({tag for x in y for tag in x["ner"]}), [x["ner"] for x in gold]
    if method == "the list alone":
        valid, outside = ValidTagSequences(names, tags), np.equal(tags, "O") * 1.0
        best = [
            valid.argmax(np.tile(outside, (1, len(x), 1)), words=[x])[0] for x in new
        ]
        return {"F1": 100 * span_f1_score(gold, [[tags[i] for i in x] for x in best])}
    rules = [ValidTransitions(), names]
    tagger = ConstrainedSequenceTagger(
        constraints=rules if method == "both" else rules[:1],
        label_names=tags,
        random_state=seed,
        **NER,
    )
    with warnings.catch_warnings(action="ignore"):
        tagger.fit([X[i] for i in few], [y[i]["ner"] for i in few])
    return {"F1": 100 * tagger.score(new, gold)}


def names(split="test"):
    methods = [
        "the list alone",
        "the tagger alone",
        "both",
    ]
    print_table(
        [
            {
                "": x,
                "F1": spread(
                    [remembered(with_list, x, seed, split) for seed in SEEDS], "F1"
                ),
            }
            for x in methods
        ]
    )


def times():
    from torchcrf import CRF

    names, batches, model_seconds = scored_batches()
    valid, crf = (
        ValidTagSequences(ValidTransitions(), names),
        CRF(len(names), batch_first=True),
    )
    # pytorch-crf skips no subwords, so it gets the words packed beforehand.
    packed = [
        (
            x.gather(1, (~mask).byte().argsort(stable=True)[..., None].expand_as(x))[
                :, : mask.sum(1).max()
            ],
            torch.arange(mask.sum(1).max()) < mask.sum(1, True),
        )
        for _, x, mask in batches
    ]
    seconds = race(
        {
            "ours": lambda: [valid.argmax(*x[1:]) for x in batches],
            "pytorch-crf": torch.no_grad()(lambda: [crf.decode(*x) for x in packed]),
        },
        rounds=25,
    )
    (X, y), new = read_ner(HUNGARIAN, "train"), read_ner(HUNGARIAN, "test")[0]
    entries = {f"Name{i} Of{i % 97}": "ORG" for i in range(100_000)} | listed_names(
        X, y
    )
    with warnings.catch_warnings(action="ignore"):
        taggers = {
            name: ConstrainedSequenceTagger(
                constraints=[ValidTransitions(), *more], max_epochs=1
            ).fit(X[:1000], [x["ner"] for x in y[:1000]])
            for name, more in {
                "tagger": [],
                "tagger, 100,000 names": [Gazetteer(entries)],
            }.items()
        }
    seconds |= race({name: lambda x=x: x.predict(new) for name, x in taggers.items()})
    print_table(
        [
            {"": name, "seconds": f"{x:.3f}"}
            for name, x in ({MODEL: model_seconds} | seconds).items()
        ]
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["logits", "names", "times"]:
        globals()[name]()
