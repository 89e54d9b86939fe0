"""The operating system: files, stores, the machine, progress and units."""
