"""The exact micro-batch pipeline."""
