"""The hot loops of EM: log-densities, responsibilities, sufficient statistics and the M-step."""
