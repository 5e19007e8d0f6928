"""Few-NERD mentions as vectors from a small frozen sentence encoder."""

import functools
import gzip
import json
from collections import defaultdict

import numpy as np
import torch
from common import CACHE, data_folder
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils import Bunch

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@functools.cache
def load(split):
    with gzip.open(data_folder("typing_fewnerd") / "hierarchy.tsv.gz", "rt") as lines:
        edges = [tuple(line.split()) for line in lines]
    used = {mention["types"][1] for mention in read_mentions("train")}
    edges = [edge for edge in edges if edge[0] in used]
    coarse = sorted({parent for _, parent in edges})
    labels = coarse + sorted(used)
    types = [mention["types"] for mention in read_mentions(split)]
    Y = MultiLabelBinarizer(classes=labels).fit_transform(types).astype(np.int8)
    train = mention_vectors("train")
    # Some dimensions are all but constant, and must not be blown up.
    X = (mention_vectors(split) - train.mean(0)) / (train.std(0) + 1e-3)
    return Bunch(X=X, Y=Y, labels=labels, coarse=coarse, edges=edges)


def read_mentions(split):
    with gzip.open(data_folder("typing_fewnerd") / f"{split}.jsonl.gz", "rt") as lines:
        return [json.loads(line) for line in lines]


def mention_vectors(split):
    """Return the mean vector of each mention beside that of its sentence."""
    path = CACHE / f"typing-{split}.npy"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        np.save(path, _encode(read_mentions(split)))
    return np.load(path)


@torch.inference_mode()
def _encode(mentions, batch_size=64):
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    model = AutoModel.from_pretrained(ENCODER).eval()
    rows_of = defaultdict(list)
    for row, mention in enumerate(mentions):
        rows_of[tuple(mention["tokens"])].append(row)
    sentences = sorted(rows_of, key=lambda words: sum(map(len, words)))
    vectors = np.zeros((len(mentions), 2 * model.config.hidden_size), np.float32)
    for start in range(0, len(sentences), batch_size):
        batch = sentences[start : start + batch_size]
        pieces = tokenizer(
            [list(words) for words in batch],
            is_split_into_words=True,
            padding=True,
            truncation=True,
            return_tensors="pt",
        )
        states = model(**pieces).last_hidden_state.numpy()
        for i, words in enumerate(batch):
            word_of = np.array([-1 if w is None else w for w in pieces.word_ids(i)])
            sentence = states[i, word_of >= 0].mean(0)
            for row in rows_of[words]:
                span = (word_of >= mentions[row]["start"]) & (
                    word_of < mentions[row]["end"]
                )
                # A mention of control characters alone yields no subword.
                mention = states[i, span].mean(0) if span.any() else sentence
                vectors[row] = np.concatenate([mention, sentence])
    return vectors
