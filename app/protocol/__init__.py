"""What crosses a process or a disk: requests, settings, events, errors and the drafters' table."""
