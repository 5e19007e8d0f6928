"""Small helpers that know nothing of rules or models."""

from ._arrays import (
    as_array,
    as_float64,
    dense,
    joined,
    like,
    object_array,
    sample_weights,
    to_numpy,
)
from ._deadline import Deadline
from ._devices import (
    checked_device,
    has_float64,
    is_available,
    own_device,
    without_autocast,
)
from ._files import replacing
from ._frames import (
    as_matrix_if_uniform,
    by_names,
    cells,
    column_names,
    column_of,
    is_frame,
    stacked_rows,
    with_column,
)
from ._kernel import in_thread, inlined, kernel, run_in_threads
from ._markup import printable
from ._missing import IGNORED, find_missing, is_missing
from ._names import (
    UnknownLabelError,
    abridged,
    names_by_number,
    names_in_order,
    plain,
    tidy,
    unknown,
)
from ._optional import import_extra
from ._progress import progress_bar
from ._public import ADDRESSES, _new_instance, publish
from ._text_files import LINE_END, File, Text, check_field, read_text, write_text
from ._types import (
    Codes,
    Cost,
    Device,
    FilePath,
    LabelNames,
    ModuleMaker,
    OptimizerMaker,
    RandomSeed,
    Scoring,
    Threshold,
)
