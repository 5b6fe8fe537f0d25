"""Training on a hierarchy of networks of different depths."""
