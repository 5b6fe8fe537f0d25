"""The `lpjax` command."""

from lpjax.cli._main import main

__all__ = ["main"]
