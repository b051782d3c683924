"""The proximal steps of the penalties h1, h2 and h3."""
