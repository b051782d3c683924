"""What a new process waits for."""

import fastpem

_SMALL_SEARCH = """
import fastpem
fastpem.search(*fastpem.datasets.dijets(5000, 500, 0, rng=0)[:2], rng=0)
"""
_EMPTY_CACHE = """
import os, tempfile
cache = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = cache.name
"""


def timeraw_import():
    return "import fastpem"


class FirstSearch:
    repeat, rounds = 1, 1

    def timeraw_with_cold_compilation(self):
        return _SMALL_SEARCH, _EMPTY_CACHE


class LaterSearch:
    def setup(self):
        fastpem.search(*fastpem.datasets.dijets(5000, 500, 0, rng=0)[:2], rng=0)  # Fills the cache.

    def timeraw_with_cached_kernels(self):
        return _SMALL_SEARCH
