"""Draftscope: speculative decoding on llama.cpp, made visible."""

__version__ = "0.2.0"
