"""`save` and `load`: versioned JSON files that are whole or not there."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from fastpem.events.files import PathLike
from fastpem.report.migration import from_version_1
from fastpem.report.schema import KINDS
from fastpem.version import __version__

FORMAT_VERSION = 2

_FORMAT = "fastpem"


def save(result: object, path: PathLike) -> None:
    """Write a mixture, a fit, a background or a `result` to `path`, as JSON.

    An old file stays until the new one is whole. Only a `Background` that is saved on its own
    takes its simulated events along.

    Examples
    --------
    >>> import fastpem
    >>> fastpem.save(fastpem.Mixture([1], [[0]], [[[1]]]), "mixture.json")
    >>> fastpem.load("mixture.json").n_components
    1
    """
    name = type(result).__name__
    if name not in KINDS or not isinstance(result, KINDS[name].record):
        raise ValueError(
            f"`save(result, path)` takes one of {', '.join(KINDS)} first, but got a {name}."
        )
    content = KINDS[name].encode(result)
    document = {
        "format": _FORMAT,
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "kind": name,
        "checksum": _checksum(json.loads(json.dumps(content), parse_int=float)),
        "content": content,
    }
    with replacing(path) as file:
        file.write(json.dumps(document, allow_nan=False).encode() + b"\n")


def load(path: PathLike) -> Any:
    """Read the record that any release saved to `path`. Nothing in the file is executed."""
    name = repr(os.fspath(path))
    with open(os.path.expanduser(path), "rb") as file:
        start = file.read(4096)
        if b"{" not in start.strip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]:
            cause = "was not written by fastpem.save" if start else "is empty"
            raise ValueError(f"{name} {cause}. For events, use read_events.")
        try:
            # JSON has one kind of number, and a tool that rewrites the file may spell 1.0 as 1.
            document = json.loads(start + file.read(), parse_int=float)
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"{name} is cut short or damaged: it is not valid JSON ({error}). Save it again."
            ) from None
    version, kind = document.get("version"), document.get("kind")
    if document.get("format") != _FORMAT:
        raise ValueError(f"{name} is JSON, but was not written by fastpem.save.")
    if isinstance(version, float) and version > FORMAT_VERSION:
        raise ValueError(
            f"{name} has the format version {version:g}, and fastpem {__version__} reads up to "
            f"{FORMAT_VERSION}. Upgrade fastpem."
        )
    damaged = f"{name} was changed or damaged after it was saved"
    if document.get("checksum") != _checksum(document.get("content")):
        raise ValueError(f"{damaged}: its checksum does not match. Save it again.")
    try:
        content = document["content"]
        if version == 1:
            version, content = 2, from_version_1(kind, content)
        if version != FORMAT_VERSION:
            raise LookupError(f"no format {version!r}")
        return KINDS[kind].decode(content)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{damaged} ({error!r}). Save it again.") from error


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is complete and on the disk."""
    target = writable_target(path)
    draft = target.with_name(f".fastpem-{secrets.token_hex(8)}.part")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def writable_target(path: PathLike) -> Path:
    """Where a path leads. Raises if no file can be put there."""
    target, name = Path(path).expanduser().resolve(), repr(os.fspath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {name}: its folder does not exist.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {name}: it is a folder or a device. Name a file.")
    if not all(os.access(place, os.W_OK) for place in (target.parent, target) if place.exists()):
        raise PermissionError(f"Cannot write {name}: it or its folder is read-only.")
    return target


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
