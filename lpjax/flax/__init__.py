"""Flax blocks as layer-parallel stacks."""
