"""A background from the data themselves, which is smooth in one resonant variable."""
