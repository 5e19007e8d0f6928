"""Model files, pickles, checkpoints and migrations."""

from ._archive import FORMAT_VERSION, check_version
from ._checkpoints import Checkpoint
from ._model_file import _NotStored, check_all_stored, load_model, save_model
from ._pickling import PickleMixin, dump_objects
