"""`fit_signal` and `fit_joint`: the size and the shape of an excess."""
