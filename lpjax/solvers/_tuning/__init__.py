"""Rewrites for one back end, each used only where it was measured to win."""
