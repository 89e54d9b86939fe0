"""The OpenAI-compatible server: one more client of the engine."""
