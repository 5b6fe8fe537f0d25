"""The cases that matter on a GPU: timed on one, or counted for one that is not there."""
