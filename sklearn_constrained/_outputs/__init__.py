"""Join a module's scores to a structure: the loss, predictions, and what rules see."""

from ._across_rows import RowGroups
from ._adjustments import Adjustments
from ._calibration import best_temperature
from ._label_outputs import LabelOutputs
from ._monotone import Locate
from ._number_outputs import NumberOutputs
from ._outputs import Choices, Outputs
from ._prices import learn_groups, memberships, price_shifts, shifts_by
from ._probing import rules_across_rows
from ._quantile_outputs import QuantileOutputs
from ._table_outputs import TwoClassOutputs, table_outputs
from ._tag_outputs import TagOutputs
from ._tree_outputs import TreeOutputs
