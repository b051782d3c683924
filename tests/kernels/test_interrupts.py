"""Signals that arrive at the worst moments."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba.core import event, serialize

import fastpem
from fastpem.kernels.compiler.jit import Kernel

SIGNALS = [signal.SIGINT, signal.SIGTERM]

pytestmark = pytest.mark.usefixtures("interruptible")


@pytest.fixture
def signal_inside_numba(monkeypatch):
    """Numba looks into this memo, in Python, for each array that a kernel returns."""

    def arm(number, n_returns=0):
        class Memo(dict):
            left = n_returns

            def __getitem__(self, key):
                self.left -= 1
                if self.left == -1:
                    signal.raise_signal(number)
                return super().__getitem__(key)

        monkeypatch.setattr(serialize, "_unpickled_memo", Memo(serialize._unpickled_memo))

    return arm


@pytest.mark.parametrize("number", SIGNALS)
@pytest.mark.parametrize("n_returns", [0, 3, 30])
def test_fits_and_scans_raise_keyboard_interrupt(number, n_returns, signal_inside_numba, rng):
    events = rng.normal(size=500)
    result = fastpem.search(events, rng.normal(size=100), n_toys=0, rng=0)
    for call in (
        lambda: fastpem.fit_mixture(events, rng=0),
        lambda: fastpem.injection_scan(result, events, events, [5], rng=0),
    ):
        signal_inside_numba(number, n_returns)
        with pytest.raises(KeyboardInterrupt):
            call()


@pytest.mark.parametrize("number", SIGNALS)
def test_a_search_keeps_its_toys_through_two_signals(number, signal_inside_numba, rng, monkeypatch):
    running = fastpem.counting.running

    def arming(finder, numbers, seed, make_toys=running.make_toys):
        if numbers[0]:
            signal_inside_numba(number)
        return make_toys(finder, numbers, seed)

    def finished(run, plainly=running.ToyRun.finished):
        signal.raise_signal(number)
        return plainly(run)

    monkeypatch.setattr(running, "make_toys", arming)
    monkeypatch.setattr(running.ToyRun, "finished", finished)
    with pytest.raises(KeyboardInterrupt) as stop:
        fastpem.search(rng.normal(size=500), rng.normal(size=100), first_toy=0, rng=0)
    assert len(stop.value.result.toys) == 24


def test_a_signal_while_compiling_is_neither_lost_nor_harmful():
    class Swallowing(event.Listener):
        """As LLVM's callbacks do."""

        def on_start(self, _):
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                return

        def on_end(self, _):
            pass

    kernel = Kernel(eval("lambda values: values[0]"))  # Without a file, it has no cache.
    with event.install_listener("numba:compile", Swallowing()), pytest.raises(KeyboardInterrupt):
        kernel(np.ones(1))
    with ThreadPoolExecutor(1) as other:
        assert kernel(np.ones(1)) == other.submit(kernel, np.ones(1)).result() == 1
