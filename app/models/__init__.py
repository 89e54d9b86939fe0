"""The models that a user has or could get: library, advice, downloads and conversion."""
