"""Pure JAX: no input or output, and nothing here raises on the values of an array."""
