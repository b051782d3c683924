"""One reader for each file format, each a thin layer over the field's library."""
