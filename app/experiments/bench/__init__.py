"""Runs a prompt set on several contenders, and reports on it."""
