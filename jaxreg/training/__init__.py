"""The eager layer: checks input, picks a strategy, drives the loop and builds the result."""
