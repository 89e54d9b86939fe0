"""The only importer of llama_cpp. It runs in the engine's own process."""
