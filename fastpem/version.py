"""The version, for the build and for saved files."""

__version__ = "0.5.0"
