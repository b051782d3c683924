"""What the user declares: variations and processes, and the simulation between them."""
