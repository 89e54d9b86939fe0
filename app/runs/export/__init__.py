"""A session as a file for other programs."""
