"""Runs made to measure something: Compare, the benchmark and Tune."""
