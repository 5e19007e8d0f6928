"""Replace a file in one step, so that a failed write leaves the old one whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = ".sklearn-constrained-"


@contextmanager
def replacing(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the path of an empty draft, which takes the target's place on success."""
    path = Path(target).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: its folder does not exist.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {target}: it is a folder.")
    for leftover in path.parent.glob(f"{_PREFIX}*.tmp"):
        # The lock of a killed writer is free, and that of a live one is not.
        with suppress(OSError), _owning(leftover):
            pass
    # A folder also holds any temporary file that the writer makes beside the draft.
    with _owning(path.with_name(f"{_PREFIX}{uuid.uuid4().hex}.tmp")) as folder:
        folder.mkdir()
        (draft := folder / "draft").touch()
        mode = draft.stat().st_mode
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


@contextmanager
def _owning(folder: Path) -> Iterator[Path]:
    """Lock a draft's folder, and remove it afterwards. Raises if it is locked."""
    lock = FileLock(folder.with_suffix(".lock"))
    lock.acquire(blocking=False)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
        folder.with_suffix(".lock").unlink(missing_ok=True)
