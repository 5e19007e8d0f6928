"""Check and encode X, and slice it into batches."""

from ._batches import Batch, BatchSize, Part, Samples
from ._columns import Columns, Context
from ._encoded_sentences import Sentences
from ._given import GivenSamples
from ._scale import likeness, refuse_other_scale, scaling_of
from ._sentence_inputs import SentenceInputs
from ._splitting import hold_out
from ._table_inputs import (
    TableInputs,
    as_table,
    is_bag_of_words,
    locate_columns,
    row_norm,
)
from ._tables import Table
from ._typed_column import TypedColumn, distinct_rows, on_clocks_of
