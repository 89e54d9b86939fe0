"""A file for each name in DRAFTERS, with `build(pair)`: the drafter, or None if it cannot run."""
