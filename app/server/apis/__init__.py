"""The APIs that clients speak. Each file translates one, over the same requests and deltas."""
