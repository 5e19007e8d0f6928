"""Texts with labelling rules."""

import functools

import pandas as pd
from common import data_folder

SETS = ["ws_youtube", "ws_sms", "ws_trec"]


@functools.cache
def read(name, split):
    """Return the texts, their classes, and a column of votes for each rule."""
    table = pd.read_csv(
        data_folder(name) / f"{split}.csv.gz", dtype=str, keep_default_na=False
    )
    return table.pop("text"), table.pop("label").to_numpy(str), table
