"""Check and encode X, and slice it into batches."""

from ._batches import Batch, BatchSize, Part, Samples
from ._columns import Columns, Context, column_types, name_of_series
from ._encoded_sentences import Sentences, fields_of
from ._encoding import Encoding
from ._given import GivenSamples
from ._own_tables import Convention, OwnTable, module_output
from ._scale import refuse_other_scale, scaling_of, two_sample_statistic
from ._scaling import Scaling, knots_of, learn_scaling, rows_for_statistics
from ._sentence_inputs import SentenceInputs
from ._splitting import hold_out
from ._table_inputs import (
    MonotoneColumns,
    TableInputs,
    as_table,
    checked_numbers,
    hidden_columns,
    row_norm,
    without_hidden,
)
from ._tables import Table
from ._torch_inputs import TorchInput, as_torch_input, with_targets
from ._typed_column import (
    ISO_DATE,
    TypedColumn,
    as_category,
    as_text,
    distinct_rows,
    folded,
    on_clocks_of,
)
