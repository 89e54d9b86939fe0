"""Finds the fastest way to run a target on this machine, within a time budget."""
