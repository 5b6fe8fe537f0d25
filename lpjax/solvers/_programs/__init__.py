"""Traced programs: the body of a loop, and what can be learnt from it or made of it."""
