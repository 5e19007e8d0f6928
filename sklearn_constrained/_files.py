"""Replace a file in one step, so that a failed write leaves the old one whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the path of an empty draft, which takes the target's place on success."""
    path = Path(target).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: its folder does not exist.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {target}: it is a folder.")
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.touch()
        mode = draft.stat().st_mode
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
