"""The prompt cache: what is kept of the models' KV caches, in memory and on disk, and reused."""
