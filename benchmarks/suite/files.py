"""From events in files to arrays, scores and a figure."""

import io
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import fastpem

from .event_files import COLUMNS, write_files, write_text_files


class TextFiles:
    params = ("million.csv", "tiny*.csv", "tiny*.parquet")
    param_names = ("files",)

    def setup_cache(self):
        write_text_files(Path())

    def time_read(self, files):
        fastpem.read_events(files)


class TenMillionEvents:
    params = ("tree.root", "rntuple.root", "events.parquet")
    param_names = ("file",)
    timeout = 600

    def setup_cache(self):
        write_files(Path(), 10**7)
        rng = np.random.default_rng(1)
        data = np.vstack([rng.exponential(size=(20_000, 8)), rng.normal(2, 0.2, (100, 8))])
        data = dict(zip(COLUMNS, data.T, strict=True))
        fastpem.save(fastpem.search("events.parquet", data, variables=COLUMNS, n_toys=20), "r.json")

    def setup(self, path):
        plt.switch_backend("agg")
        self.result = fastpem.load("r.json")

    def time_read(self, path):
        fastpem.read_events(path, columns=COLUMNS)

    def time_score(self, path):
        self.result.signal.log_ratio(path)

    def peakmem_score(self, path):
        self.result.signal.log_ratio(path)

    def time_plot(self, path):
        fastpem.plot.summary(self.result, path, path).savefig(io.BytesIO(), format="png")
