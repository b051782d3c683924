"""Real events, of which the simulation has been given a flaw. They need FASTPEM_DATA."""

import numpy as np
import pandas as pd

from benchmarks.studies.public_data import Resplit, dijet_samples, dimuons, folder


def inside_cuts(events):
    low, high = [3.33, 0.02, 0.003, 0.05, 0.05], [3.67, np.inf, np.inf, 0.9, 0.9]
    return events[((low < events) & (events < high)).all(axis=1)]


def flawed_olympics(rng, strength, n_signal=0, share=1.0):
    """Jet masses scaled, tau21 scaled and smeared, and an efficiency, in the simulation alone."""
    background, signal = map(rng.permutation, dijet_samples())
    true, data, test = np.split(background, [80_000, 135_000])
    true, data = true[: round(share * len(true))], data[: round(share * len(data))]
    flawed = true.copy()
    flawed[:, 1:3] *= 1 + 0.03 * strength
    flawed[:, 3:] *= 1 - 0.02 * strength
    flawed[:, 3:] += rng.normal(0, 0.02 * strength, (len(flawed), 2))
    mass, _, _, first, second = flawed.T
    efficiency = np.exp(strength * (-0.4 * (mass - 3.5) + 2.4 * (first - 0.5) * (second - 0.5)))
    flawed = flawed[rng.random(len(flawed)) < efficiency / efficiency.max()]
    samples = flawed, np.vstack([data, signal[:n_signal]]), test, signal[n_signal:]
    return Resplit(*map(inside_cuts, samples)), inside_cuts(true)


def flawed_dimuons(rng, n_simulated, n_observed):
    """Both pt and the mass are 1% high, and forward muons are lost. The sizes are before cuts."""
    events = rng.permutation(dimuons())
    simulation, data = events[:n_simulated].copy(), events[n_simulated:][:n_observed]
    simulation[:, [0, 1, 5]] *= 1.01
    survival = 1 - 0.2 * np.abs(simulation[:, 2:4]).sum(axis=1) / 4.8
    simulation = simulation[rng.random(len(simulation)) < survival]
    return simulation[simulation[:, 1] > 20], data[data[:, 1] > 20]


def early_and_late():
    """CMS Z -> ee collisions before and after the median run: the mass, both pt and both eta."""
    table = pd.read_csv(folder("cms_zee") / "Zee_Run2011A.csv")
    events = table[["pt1", "pt2", "eta1", "eta2"]].copy()
    angles = np.cosh(table.eta1 - table.eta2) - np.cos(table.phi1 - table.phi2)
    events["mass"] = np.sqrt(2 * table.pt1 * table.pt2 * angles)
    is_early = table.Run <= table.Run.median()
    return events[is_early], events[~is_early]
