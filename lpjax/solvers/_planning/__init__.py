"""Prices, the choice that `Auto` makes, and the layout of a solve."""
