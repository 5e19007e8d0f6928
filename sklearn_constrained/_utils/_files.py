"""Replace a file in one step, so that a failed write leaves the old one whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ._types import FilePath


@contextmanager
def replacing(target: FilePath, name: str = "draft") -> Iterator[Path]:
    """Yield the path of an empty draft, which takes the target's place on success."""
    path = Path(target).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: its folder does not exist.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {target}: it is a folder.")
    # Only its owner can look into such a folder.
    with TemporaryDirectory(prefix=".sklearn-constrained-", dir=path.parent) as folder:
        (draft := Path(folder, name)).touch()
        mode = (path if path.exists() else draft).stat().st_mode
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        # A mounted share may have no modes.
        with suppress(OSError):
            draft.chmod(mode)
        draft.replace(path)
