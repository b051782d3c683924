"""What differs between two samples only by how they were stored: copies and precision."""
