"""Results as text, as figures and as saved files."""
