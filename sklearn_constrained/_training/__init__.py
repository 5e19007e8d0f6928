"""The one training engine: Algorithm 1 as a skorch net."""

from ._dual_history import DualSteps
from ._dual_rates import FULL_STRENGTH
from ._dual_state import DualState
from ._heuristics import ballots, corrected_confidences
from ._lagrangian import Lagrangian
from ._net import Plan, PrimalDualNet
from ._peers import Peers
from ._randomness import PrivateGenerator, borrowed_generator, seed_torch
from ._record import FitRecord
from ._row_adagrad import RowAdagrad
from ._skorch_callbacks import adapted, schedulers
from ._training_data import TrainingData
