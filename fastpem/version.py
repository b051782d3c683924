"""The version, for the build and for saved files."""

__version__ = "0.4.0"
