"""The log loss and the rescaled hinges, written against the contract of a structure."""

from ._hinge import Hinge
from ._log_loss import cross_entropy, log_loss
from ._task_loss import TaskLoss, typical_cost
