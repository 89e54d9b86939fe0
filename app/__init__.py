"""Draftscope: speculative decoding on llama.cpp, made visible."""

__version__ = "0.5.0"
