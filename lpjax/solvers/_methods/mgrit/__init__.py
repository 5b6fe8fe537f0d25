"""Multigrid in time."""
