"""The entry points. They check the arguments, trace the body once, and assemble the results."""
