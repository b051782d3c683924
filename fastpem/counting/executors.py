"""Tasks on an executor of concurrent.futures, or on a Dask client."""

import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from fastpem.events.chunks import is_client, sending_events, unchanged
from fastpem.kernels.compiler.threads import serially

_MOST_PENDING = 2048


def require_executor(executor: Any) -> None:
    if executor is not None and not hasattr(executor, "submit"):
        raise ValueError(
            "`executor` must be one of concurrent.futures or a Dask client, but is a "
            f"{type(executor).__name__}."
        )


def on_executor[Result](
    executor: Any,
    work: Callable[..., Result],
    test: Any,
    tasks: Iterable[Any],
    seed: np.random.SeedSequence,
    done: list[Result],
) -> Generator[Result]:
    """`work(test, task, seed)` for each task in order, or for the first if the executor breaks.

    Every finished result is added to `done`, even one that comes in out of turn.
    """
    submit: Callable[..., Any] = executor.submit
    if is_client(executor):  # One copy for each worker, which Dask can make again.
        submit = partial(executor.submit, pure=False)
        with sending_events():
            test = submit(unchanged, test)
    futures: deque[Any] = deque()
    tasks = iter(tasks)
    try:
        while True:
            for task in islice(tasks, _MOST_PENDING - len(futures)):
                futures.append(submit(serially, work, test, task, seed))
            if not futures:
                return
            done.append(futures[0].result())
            futures.popleft()
            yield done[-1]
    except BrokenExecutor as error:
        warnings.warn(f"The other toys run in this process. {error}", stacklevel=5)
    finally:
        done += _harvested(list(futures), executor)


def _harvested(futures: list[Any], executor: Any) -> list[Any]:
    """The results that are ready. The other tasks are called off."""
    if is_client(executor):
        results = executor.gather([future for future in futures if future.status == "finished"])
        executor.cancel(futures)
        return list(results)
    ended = [future for future in futures if not future.cancel() and future.done()]
    return [future.result() for future in ended if not future.exception()]
