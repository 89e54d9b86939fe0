"""The ways that a call's arguments are written, each with its grammar and its parser."""
