"""The log loss and the choice of a loss, written against the contract of a structure."""

from ._log_loss import cross_entropy, log_loss
from ._task_loss import TaskLoss, typical_cost
