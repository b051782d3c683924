"""Public event tables, read from the folder that FASTPEM_DATA names."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd


def folder(name):
    root = os.environ.get("FASTPEM_DATA")
    if not root:
        raise SystemExit("Set FASTPEM_DATA to the folder of public tables; see docs/validation.md.")
    return Path(root) / name


@cache
def four_leptons():
    """ATLAS H -> 4 leptons: the weighted ZZ simulation, and the observed events."""
    table = pd.read_csv(folder("atlas_zz4l") / "newData.csv")
    masses = ["invMass1", "invMass2", "invMass"]
    return table[table["type"] == 0][[*masses, "weight"]], table[table["type"] == 2][masses]


def higgs_bosons():
    """The weighted simulation of the signal in `four_leptons`."""
    return pd.read_csv(folder("atlas_zz4l") / "newData.csv").query("type == 1")


@cache
def z_bosons():
    """CMS Z -> ee: real collisions, so that a random split is a true null."""
    table = pd.read_csv(folder("cms_zee") / "Zee_Run2011A.csv")
    return table[["pt1", "eta1", "phi1", "Q1", "isoTrack1", "pt2", "eta2", "phi2"]]


@cache
def dark_matter():
    """ATLAS Z + missing energy: the background, with negative weights, and a signal."""
    names = ["Non-resonant_ll", "WZ", "Z+jets", "ZZ"]
    tables = [pd.read_csv(folder("atlas_dm") / f"{name}.csv") for name in [*names, "DM_200"]]
    return pd.concat(tables[:-1], keys=names), tables[-1]


@cache
def higgs_challenge():
    """ATLAS H -> tau tau in 30 variables, with -999 for the missing: background and signal."""
    paths = (folder("atlas_higgsml") / f"train_sml_{kind}.csv" for kind in ("bg", "sig"))
    return tuple(pd.read_csv(path).filter(regex="^(DER|PRI)_") for path in paths)


@cache
def _dijet_rows(*names):
    return np.concatenate([np.load(folder("lhco_rnd") / f"innerdata_{name}.npy") for name in names])


def dijet_samples():
    """LHC Olympics: all background events, and the extra signal events."""
    rows = _dijet_rows("train", "val", "test")
    return rows[rows[:, 5] == 0, :5], _dijet_rows("extrasig_train", "extrasig_val")[:, :5]


@cache
def dimuons():
    """Simulated dimuons: pt1, pt2, eta1, eta2, delta phi and the mass."""
    paths = sorted(folder("nplm_dimuon").glob("*.h5"))
    return np.vstack([h5py.File(path)["HLF"][:, :6] for path in paths]).astype(float)


def olympics_published():
    """LHC Olympics: the simulation and the data of the published sample."""
    test = _dijet_rows("test")
    return test[test[:, 5] == 0, :5], _dijet_rows("train", "val")[:, :5]


class Resplit(NamedTuple):
    simulation: np.ndarray
    data: np.ndarray
    test_background: np.ndarray
    test_signal: np.ndarray

    def sic(self, score):
        """The best signal efficiency over sqrt(background efficiency), above 25 events."""
        background = np.sort(score(self.test_background))[::-1]
        signal = np.sort(score(self.test_signal))
        cuts = background[25:]
        passing = len(background) - np.searchsorted(background[::-1], cuts)
        efficiency = 1 - np.searchsorted(signal, cuts) / len(signal)
        return float((efficiency / np.sqrt(passing / len(background))).max())


def olympics_resplit(rng, n_signal, size=60_000, n_noise=0, correlated=False):
    """Shuffled background as simulation, data and test set, with signal put into the data.

    Noise variables are exponential. Correlated ones each add a standardised real variable.
    """
    background, signal = map(rng.permutation, dijet_samples())
    centre, scale = background.mean(axis=0), background.std(axis=0)

    def with_noise(events):
        noise = rng.exponential(size=(len(events), n_noise))
        if correlated:
            noise += ((events - centre) / scale)[:, np.arange(n_noise) % 5]
        return np.hstack([events, noise])

    background, signal = with_noise(background), with_noise(signal)
    data = np.vstack([background[size + n_signal : 2 * size], signal[:n_signal]])
    return Resplit(background[:size], data, background[2 * size :], signal[n_signal:])
