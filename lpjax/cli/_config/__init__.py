"""From arguments, config files and stored runs to a checked `Config`."""
