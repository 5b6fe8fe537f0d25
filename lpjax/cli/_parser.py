"""How the commands read options, and word their complaints."""

import argparse
import sys
from typing import Any, NoReturn

from lpjax.cli._suggest import did_you_mean


class Parser(argparse.ArgumentParser):
    """Leaves mistakes to `main`, which reports them all in the same way."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`.")

    def parse_mixed(self, argv: list[str]) -> argparse.Namespace:
        """Read options that stand anywhere among `key=value` arguments."""
        for name in (word.partition("=")[0] for word in argv if word.startswith("-")):
            if name not in (known := self._option_string_actions):
                hint = did_you_mean(name, known) + " Keys are set as key=value."
                raise ValueError(f"Unknown option {name!r}.{hint}")
        return self.parse_intermixed_args(argv)


def show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    """Stands in for `warnings.showwarning`, without the place in the source."""
    print(f"lpjax: warning: {message}", file=sys.stderr)
