"""Wrappers of llama.cpp, and the only importer of llama_cpp."""
