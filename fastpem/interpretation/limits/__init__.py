"""Upper limits: bins of the score, their likelihood, and CLs."""
