"""The hot loops of the bump search."""
