"""Replace a file in one step, so that a failed write leaves the old one whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from sklearn_constrained._utils.types import FilePath

_PREFIX = ".sklearn-constrained-"
_LOCK = ".lock"


def _remove_abandoned_drafts(parent: Path) -> None:
    """Remove what killed writers have left. A live one holds its lock before it has a draft."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if any(x.name != _LOCK for x in folder.iterdir()):
                with FileLock(folder / _LOCK, timeout=0):
                    shutil.rmtree(folder)


@contextmanager
def replacing(target: FilePath, name: str = "draft") -> Iterator[Path]:
    """Yield the path of an empty draft, which takes the target's place on success."""
    path = Path(target).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: its folder does not exist.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {target}: it is a folder.")
    _remove_abandoned_drafts(path.parent)
    # Only its owner can look into such a folder.
    with (
        TemporaryDirectory(prefix=_PREFIX, dir=path.parent) as folder,
        FileLock(Path(folder, _LOCK)),
    ):
        draft = Path(folder, name)
        draft.touch()
        mode = (path if path.exists() else draft).stat().st_mode
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        # A mounted share may have no modes.
        with suppress(OSError):
            draft.chmod(mode)
        draft.replace(path)
