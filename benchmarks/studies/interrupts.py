"""How often a shard saves its toys if signals arrive at random moments."""

import contextlib
import io
import multiprocessing
import os
import signal
import tempfile
import time
from pathlib import Path

import numpy as np

import fastpem
from benchmarks.studies.common import arguments, print_row
from fastpem.__main__ import main
from fastpem.counting import running

CASES = {
    "sigterm": [signal.SIGTERM],
    "ctrl-c": [signal.SIGINT],
    "repeated": [signal.SIGTERM, signal.SIGINT] * 50,
}
FORK = multiprocessing.get_context("fork")  # A child need not load the kernels again.


def shard(folder, n_toys):
    files = [str(folder / name) for name in ("simulation.npy", "data.npy")]
    options = ["--variables", "0", "--seed", "1", "--first-toy", "0", "--toys", str(n_toys)]
    with contextlib.redirect_stdout(io.StringIO()):
        main(["search", *files, *options, "--save", str(folder / "shard.json")])


def job(folder, has_toys):
    def announcing(finder, numbers, seed, make_toys=running.make_toys):
        if numbers[0]:
            has_toys.send(None)
            running.make_toys = make_toys
        return make_toys(finder, numbers, seed)

    running.make_toys = announcing
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    shard(folder, 10**8)


def is_saved(folder, signals, seed):
    rng = np.random.default_rng(seed)
    (folder / "shard.json").unlink(missing_ok=True)
    receiver, sender = FORK.Pipe(duplex=False)
    process = FORK.Process(target=job, args=(folder, sender))
    process.start()
    receiver.poll(60)
    time.sleep(rng.uniform(0, 0.1))
    for number in signals:
        os.kill(process.pid, number)
        time.sleep(rng.exponential(0.001))
    process.join(20)
    process.kill()
    return (folder / "shard.json").exists() and len(fastpem.load(folder / "shard.json").toys) > 0


if __name__ == "__main__":
    options = arguments(__doc__, 100, CASES)
    print_row("signals", "runs", "saved")
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        np.save(folder / "simulation.npy", rng.exponential(size=(4000, 1)))
        np.save(folder / "data.npy", rng.exponential(size=(400, 1)))
        shard(folder, 50)
        for case in options.names:
            saved = [is_saved(folder, CASES[case], seed) for seed in options.seeds]
            print_row(case, len(saved), sum(saved))
