"""Keeps NumPy's matrix products from waking threads of their own between kernels.

Those spin for about a tenth of a second afterwards, on the cores that the kernels need.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_limiting = threading.Lock()  # The limit is the whole process's, so one caller sets and lifts it.


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    with ExitStack() as stack:
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_libraries().limit(limits=1))
        yield
