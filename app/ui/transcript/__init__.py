"""Replies as text, with every token coloured."""
