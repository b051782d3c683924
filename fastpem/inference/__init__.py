"""The search, its toys and its p-value."""
