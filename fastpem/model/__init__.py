"""Mixtures, covariance forms, penalties and transforms."""
