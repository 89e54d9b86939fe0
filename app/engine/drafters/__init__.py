"""Sources of guesses, one to a file."""
