"""How the commands read options, and word their complaints."""

import argparse
import sys
from typing import Any, NoReturn


class Parser(argparse.ArgumentParser):
    """Leaves mistakes to `main`, which reports them all in the same way."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`.")


def show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    """Stands in for `warnings.showwarning`, without the place in the source."""
    print(f"lpjax: warning: {message}", file=sys.stderr)
