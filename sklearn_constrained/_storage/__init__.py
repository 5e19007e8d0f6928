"""Model files, pickles, checkpoints and migrations."""

from ._checkpoints import Checkpoint
from ._migration import upgraded_report, upgraded_scorer, upgraded_summary
from ._model_file import _NotStored, check_all_stored, load_model, save_model
from ._pickling import pickled_state, pickled_wrapper, restore_pickle, unpickled_wrapper
