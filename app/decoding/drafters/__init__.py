"""Ways to guess, one to a file."""
