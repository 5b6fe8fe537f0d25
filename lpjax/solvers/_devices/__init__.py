"""Meshes, and every collective."""
