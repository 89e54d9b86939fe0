"""The draft-and-verify loop. It knows NumPy and a few interfaces, not llama.cpp."""
