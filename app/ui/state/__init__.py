"""What the window knows, apart from any widget. Views subscribe to it."""
