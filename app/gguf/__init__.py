"""What a GGUF's header tells without loading it: its kind, its size and what it pairs with."""
