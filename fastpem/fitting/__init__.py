"""The EM loop, its starts and the choice of a model."""
