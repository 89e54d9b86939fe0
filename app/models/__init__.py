"""Model files: reading, judging, fetching and converting them."""
