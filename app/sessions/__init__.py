"""Stored sessions and their exports."""
