"""Libraries that only some features need."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    """Import a module, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        library, command = module.partition(".")[0], f'pip install "fastpem[{extra}]"'
        raise ModuleNotFoundError(f"{purpose} needs {library}. Install it: {command}") from error
