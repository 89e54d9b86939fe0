"""The settings panel, which opens beside or over any page."""
