"""The user's rows: checking them, reading them in blocks, summarising them and placing them."""
