"""One package for each page. None imports another."""
