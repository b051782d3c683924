"""Systematic variations of the simulation, and their fit to the data."""
