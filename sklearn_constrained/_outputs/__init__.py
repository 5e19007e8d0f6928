"""Join a module's scores to a structure: the loss, predictions, and what rules see."""

from ._calibration import best_temperature
from ._label_outputs import LabelOutputs, TwoClassOutputs, table_outputs
from ._monotone import Locate
from ._number_outputs import NumberOutputs
from ._outputs import Choices, Outputs
from ._probing import rules_across_rows
from ._tag_outputs import TagOutputs
from ._tree_outputs import TreeOutputs
