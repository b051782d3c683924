"""Keeps Ctrl-C and SIGTERM away from the places where they would do harm."""

import _signal  # type: ignore[import-not-found]  # Ten times as fast as its wrapper, `signal`.
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

type Handler = Callable[[int, FrameType | None], object]


def uninterrupted[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function, and handle the signals that arrive meanwhile only once it has ended."""
    handlers, is_running = _python_handlers(), True
    arrived: list[int] = []

    def postpone(number: int, frame: FrameType | None) -> None:
        if is_running:
            arrived.append(number)
        else:  # One signal can keep the other's handler from being put back.
            handlers[number](number, frame)

    try:
        _install(handlers, postpone)
        return function(*arguments)
    finally:
        is_running = False
        _install(handlers)
        for number in arrived:
            handlers[number](number, None)


@contextmanager
def one_interrupt() -> Iterator[None]:
    """While the exception of one signal is being handled, further signals are dropped."""
    handlers = _python_handlers()
    raised: BaseException | None = None

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal raised
        if not _is_being_handled(raised):
            try:
                handlers[number](number, frame)
            except BaseException as stop:
                raised = stop
                raise

    try:
        _install(handlers, handle)
        yield
    finally:
        _install(handlers)


def _python_handlers() -> dict[int, Handler]:
    """A signal that is ignored, or that ends the process, raises nothing."""
    handlers = {}
    for number in (_signal.SIGINT, _signal.SIGTERM):
        if callable(handler := _signal.getsignal(number)):
            handlers[number] = handler
    return handlers


def _install(handlers: dict[int, Handler], stand_in: Handler | None = None) -> None:
    try:
        for number, handler in handlers.items():
            _signal.signal(number, stand_in or handler)
    except ValueError:  # This is not the main thread, where alone handlers run.
        return


def _is_being_handled(exception: BaseException | None) -> bool:
    current = sys.exception()
    while current is not None and current is not exception:
        current = current.__context__
    return current is not None
