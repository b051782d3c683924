"""`fit_background`: the density of simulated events, and how well it fits them."""
