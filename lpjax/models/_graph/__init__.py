"""Layers in sequence and as a directed acyclic graph."""
