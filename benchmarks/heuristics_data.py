"""Texts with labelling rules, as TF-IDF or as vectors from a small frozen encoder."""

import functools

import numpy as np
import pandas as pd
import torch
from common import CACHE, data_folder
from typing_data import ENCODER

SETS = ["ws_youtube", "ws_sms", "ws_trec"]


@functools.cache
def read(name, split):
    """Return the texts, their classes, and a column of votes for each rule."""
    table = pd.read_csv(
        data_folder(name) / f"{split}.csv.gz", dtype=str, keep_default_na=False
    )
    return table.pop("text"), table.pop("label").to_numpy(str), table


def vectors(name, split):
    path = CACHE / f"{name}-{split}.npy"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        np.save(path, _encode(read(name, split)[0].tolist()))
    return np.load(path)


@torch.inference_mode()
def _encode(texts):
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    model = AutoModel.from_pretrained(ENCODER).eval()
    result = np.zeros((len(texts), model.config.hidden_size), np.float32)
    for rows in np.array_split(np.argsort(list(map(len, texts))), len(texts) // 32):
        pieces = tokenizer(
            [texts[i] for i in rows], padding=True, truncation=True, return_tensors="pt"
        )
        states = model(**pieces).last_hidden_state * pieces.attention_mask[..., None]
        result[rows] = torch.nn.functional.normalize(states.sum(1))
    return result
