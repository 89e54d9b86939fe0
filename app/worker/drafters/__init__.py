"""A file for each name in CHOOSABLE, with `build(pair)`: the drafter, or None if it cannot run."""
