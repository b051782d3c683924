"""Users' tables to checked arrays of numbers."""
