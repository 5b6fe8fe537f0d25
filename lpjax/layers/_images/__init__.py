"""Layers that read windows, positions or colours of images."""
