"""The chat format: from messages to prompt tokens, and from a reply to its parts and calls."""
