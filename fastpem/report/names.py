"""Names of columns in JSON, such that they come back equal and find the same columns."""

import datetime
import sys
from collections.abc import Callable
from decimal import Decimal
from importlib import import_module
from numbers import Integral
from typing import Any

import numpy as np


def _pandas() -> Any:
    return import_module("pandas")


def encode_name(name: Any) -> Any:
    """Text and positions stand as they are, and any other name as {type: spelling}."""
    if isinstance(name, np.number | np.bool_) and not isinstance(name, np.timedelta64):
        name = name.item()
    if name is None or isinstance(name, str):
        return name
    if isinstance(name, Integral) and not isinstance(name, bool) and abs(int(name)) < 2**53:
        return int(name)
    for label, (module, spelled, _) in _KINDS.items():
        if module in sys.modules and isinstance(name, getattr(sys.modules[module], label)):
            return {label: spelled(name)}
    raise ValueError(
        f"Cannot save the variable {name!r}, whose name is a {type(name).__name__}. Rename the "
        "column to text or a number, and fit again."
    )


def decode_name(saved: Any) -> Any:
    if isinstance(saved, dict):
        ((label, spelling),) = saved.items()
        _, _, made = _KINDS[label]
        return made(spelling)
    return int(saved) if isinstance(saved, float) else saved


def _encode_all(names: Any) -> list[Any]:
    return [*map(encode_name, names)]


def _decode_all(saved: list[Any]) -> tuple[Any, ...]:
    return (*map(decode_name, saved),)


# A type's module, and how to spell a name and make it again. A subclass stands before its base.
_KINDS: dict[str, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": ("builtins", _encode_all, _decode_all),
    "bool": ("builtins", bool, bool),
    "int": ("builtins", str, int),  # As a number it would lose digits.
    "float": ("builtins", repr, float),
    "bytes": ("builtins", bytes.hex, bytes.fromhex),
    "Decimal": ("decimal", str, Decimal),
    "Timestamp": ("pandas", lambda t: t.isoformat(), lambda s: _pandas().Timestamp(s)),
    "Timedelta": ("pandas", str, lambda s: _pandas().Timedelta(s)),
    "Period": (
        "pandas",
        lambda period: [str(period.ordinal), period.freqstr],
        lambda s: _pandas().Period(ordinal=int(s[0]), freq=s[1]),
    ),
    "Interval": (
        "pandas",
        lambda interval: _encode_all((interval.left, interval.right, interval.closed)),
        lambda s: _pandas().Interval(*_decode_all(s)),
    ),
    "datetime": ("datetime", datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": ("datetime", datetime.date.isoformat, datetime.date.fromisoformat),
    "time": ("datetime", datetime.time.isoformat, datetime.time.fromisoformat),
    "timedelta": (
        "datetime",
        lambda t: [t.days, t.seconds, t.microseconds],
        lambda s: datetime.timedelta(*s),
    ),
    "datetime64": ("numpy", str, np.datetime64),
}
