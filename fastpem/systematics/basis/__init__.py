"""The functions of events from which corrections and differences are built, on a grid of cells."""
