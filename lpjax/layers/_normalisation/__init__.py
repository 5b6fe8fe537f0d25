"""Division by the size of a neighbourhood, or of a batch."""
