"""Replace a file in one step, so that a failed write leaves the old one whole."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from sklearn_constrained._utils.types import FilePath

_PREFIX = ".sklearn-constrained-"
_LOCK = ".lock"
# What taking a lock raises on a share without locks.
_NO_LOCKS = OSError, NotImplementedError


def _remove_abandoned_drafts(parent: Path) -> None:
    """Remove what killed writers have left. A live one holds its lock before it has a draft."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(*_NO_LOCKS):
            if any(x.name != _LOCK for x in folder.iterdir()):
                with FileLock(folder / _LOCK, timeout=0):
                    shutil.rmtree(folder)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        try:
            os.fsync(file.fileno())
        except OSError as error:
            # A mounted share may not offer it. A full disk must still raise.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
                raise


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
        ExitStack() as stack,
    ):
        # Where there are no locks, nobody can take this one to remove the draft either.
        with suppress(*_NO_LOCKS):
            stack.enter_context(FileLock(Path(folder, _LOCK), timeout=0))
        draft = Path(folder, name)
        draft.touch()
        mode = (path if path.exists() else draft).stat().st_mode
        yield draft
        _flush(draft)
        # A mounted share may have no modes.
        with suppress(OSError):
            draft.chmod(mode)
        draft.replace(path)
