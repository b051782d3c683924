"""What follows from a search for a given signal: limits, sensitivity and exports."""
