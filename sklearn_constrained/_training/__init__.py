"""The one training engine: Algorithm 1 as a skorch net."""

from ._averaging import WeightAverage
from ._calibration import Calibration
from ._callbacks import Progress, Validation
from ._dual_history import DualSteps
from ._heuristics import SoftRulePenalty, Votes, corrected_confidences
from ._lagrangian import Lagrangian
from ._measuring import Meter
from ._net import Objective, PrimalDualNet
from ._process_group import ProcessGroup
from ._randomness import borrowed_generator, seed_torch
from ._rate_monitor import RateMonitor
from ._record import FitRecord
from ._row_adagrad import RowAdagrad
from ._shares import ShareMatcher
from ._skorch_callbacks import (
    adapted,
    has_own_stopping,
    schedulers,
    with_callback_param,
)
from ._step_sizes import FULL_STRENGTH, FUNCTION_SHARE, AdaptiveStep
from ._teacher import Teacher
from ._training_data import TrainingData
