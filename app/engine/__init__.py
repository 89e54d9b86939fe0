"""The draft-and-verify loop. It knows NumPy and a few protocols, not llama.cpp."""
