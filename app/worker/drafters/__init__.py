"""A file for each name in CHOOSABLE, with `build(pair)`.

That runs once for each pair, and returns what makes a run's drafter, or None if it cannot run.
"""
