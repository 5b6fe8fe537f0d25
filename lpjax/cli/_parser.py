"""The argument parser of the commands that take options."""

import argparse
from typing import NoReturn


class Parser(argparse.ArgumentParser):
    """Leaves mistakes to `main`, which reports them all in the same way."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`.")
