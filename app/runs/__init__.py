"""The record of runs: the fold of their events, its analysis, its storage and its exports."""
