"""Check and encode X, and slice it into batches."""

from ._batches import Batch, BatchSize, Part, Samples
from ._columns import Columns
from ._context import Context
from ._encoded_sentences import Sentences, learn_vocabulary, vocabulary_sizes
from ._given import GivenSamples
from ._splitting import hold_out
from ._tables import Table, as_table, locate_context, warn_of_other_scale
