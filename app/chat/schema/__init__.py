"""From a JSON schema to a grammar in llguidance's Lark syntax, for any notation of values."""
