"""The engine's parent: one service that starts it, queues its jobs and passes on its events."""
