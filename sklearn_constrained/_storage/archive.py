"""Plain data in one safetensors file: arrays as tensors, and the rest as JSON in one more.

In the JSON, an object `{kind: content}` stands for a value that JSON lacks.
"""

import hashlib
import json
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any

import numpy as np
import safetensors.numpy

from sklearn_constrained._utils.files import replacing
from sklearn_constrained._utils.types import FilePath

FORMAT_VERSION = 5
# The tensor that holds the JSON. Version 1 kept it in the header, whose size is limited.
_CONTENT = "content"
# The most bytes by which an array of text may exceed the text that it holds.
_MOST_PADDING = 2**28
# An item is taken to hold this much text.
_BYTES_PER_ITEM = 400
_NAME = "sklearn-constrained"


def convert(
    value: object, kind: type | UnionType, function: Callable[[Any], object]
) -> object:
    """Apply `function` to each item of type `kind` in nested dicts, lists and tuples."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: convert(item, kind, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = (convert(item, kind, function) for item in value)
        return list(items) if isinstance(value, list) else tuple(items)
    return value


def write_archive(
    path: FilePath, content: object, describe: Callable[[object], object]
) -> None:
    """Write `content`. `describe` turns any other object into plain data."""
    arrays: dict[str, np.ndarray] = {}

    def encode(value: Any) -> object:
        if isinstance(value, np.generic):
            if value.dtype.kind in "Mm":
                return {"scalar": encode(np.asarray(value))}
            value = value.item()
        # A subclass, such as an enum, would come back as its base.
        exact_type = type(value)
        if exact_type in (NoneType, str, int, float, bool):
            return value
        if exact_type in (set, frozenset):
            return {exact_type.__name__: sorted(map(encode, value), key=repr)}
        if isinstance(value, list):
            return list(map(encode, value))
        if isinstance(value, tuple):
            return {"tuple": list(map(encode, value))}
        if isinstance(value, dict):
            return {"dict": [[encode(k), encode(v)] for k, v in value.items()]}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if not isinstance(value, np.ndarray):
            return {"object": encode(describe(value))}
        dtype = value.dtype
        if dtype.kind in "biuf":
            name = str(len(arrays))
            arrays[name] = np.asarray(value, order="C")
            return {"tensor": name}
        if dtype.kind in "Mm":
            value = value.astype(np.int64)
        return {"array": [dtype.str, value.shape, encode(value.ravel().tolist())]}

    text = json.dumps(encode(content))
    metadata = {
        "format": _NAME,
        "format_version": str(FORMAT_VERSION),
        "sha256": _digest(text, arrays),
    }
    arrays[_CONTENT] = np.frombuffer(text.encode(), np.uint8)
    with replacing(path) as draft:
        try:
            safetensors.numpy.save_file(arrays, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"Could not write {path}: {error}") from error


def read_archive(path: FilePath, rebuild: Callable[[Any], object]) -> tuple[Any, int]:
    """Return what `write_archive` wrote, and its version. `rebuild` undoes `describe`."""
    metadata, version = _read_header(path)
    try:
        arrays = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    stored = arrays.pop(_CONTENT, None)
    if stored is None:
        text = str(metadata.get(_CONTENT))
        fits_version = version == 1
    else:
        text = stored.tobytes().decode(errors="replace")
        fits_version = version > 1
    if not fits_version or _digest(text, arrays) != metadata.get("sha256"):
        raise ValueError(f"{path} is damaged: its checksum does not match.")
    decoders: dict[str, Callable[[Any], object]] = {
        "tuple": tuple,
        "dict": dict,
        "set": set,
        "frozenset": frozenset,
        "bytes": bytes.fromhex,
        "object": rebuild,
        "scalar": lambda array: array[()],
        "array": lambda content: _array(*content),
        "tensor": arrays.__getitem__,
    }

    def decode(tagged: dict[str, object]) -> object:
        ((kind, content),) = tagged.items()
        return decoders[kind](content)

    return json.loads(text, object_hook=decode), version


def _array(dtype: str, shape: tuple[int, ...], items: list[object]) -> np.ndarray:
    if (np.dtype(dtype).itemsize - _BYTES_PER_ITEM) * len(items) > _MOST_PADDING:
        raise ValueError(f"an array of {dtype} is far larger than its content")
    return np.fromiter(items, object).astype(dtype).reshape(shape)


def _read_header(path: FilePath) -> tuple[dict[str, str], int]:
    """Return a file's metadata and its version, or raise if this release cannot read it."""
    foreign = f"{path} is not a file saved by {_NAME}."
    with open(path, "rb") as file:
        start = file.read(10)
    if not start:
        raise ValueError(f"{path} is empty.")
    if not b'{"'.startswith(start[8:]):
        if start.startswith(b"\x80"):
            foreign += " It looks like a pickle; joblib.load opens those."
        raise ValueError(foreign)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from None
    if metadata.get("format") != _NAME:
        raise ValueError(foreign)
    stated = metadata.get("format_version", "")
    if not stated.isdecimal():
        raise ValueError(f"{path} is damaged: its header cannot be read.")
    version = int(stated)
    check_version(version, str(path))
    return metadata, version


def check_version(version: int, subject: str) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{subject} has format version {version}, which is newer than this release "
            f"reads ({FORMAT_VERSION}). Upgrade {_NAME} to open it."
        )


def _digest(text: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode(errors="replace"))
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.ravel().view(np.uint8).data)
    return digest.hexdigest()
