"""`fit_mixture`: starts, split and merge moves, the choice of a count, and the penalty path."""
