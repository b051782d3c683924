"""The permutation test's pool of simulated and observed events, and its relabelling."""
