"""Optimisers and constraints, as optax transformations."""
