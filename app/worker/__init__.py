"""What runs in the engine, the child process that holds the models."""
