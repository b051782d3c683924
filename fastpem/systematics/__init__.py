"""All that adjusts the simulation to the data: the smooth correction, variations and processes."""
