"""The EM algorithm: its loop, the likelihoods of its E-step and the constraints on its M-step."""
