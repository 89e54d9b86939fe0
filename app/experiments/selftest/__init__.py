"""Checks and times this machine's devices, on models that it generates."""
