"""`lpjax predict`."""

import argparse
import csv
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from lpjax.data import Table, read_table
from lpjax.formats import TMVANetwork, read_tmva

# Where a spreadsheet would start a formula, whichever delimiter it splits the line at.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])(?![+-]?[\d.]+\Z)")


class Predictor(NamedTuple):
    """A trained network, whatever it was read from.

    Attributes:
        inputs: for each input, the names that its column may have, best first.
        outputs: the names of the columns that `predict` returns.
        classify: gives each row of outputs its label, if the network has classes.
    """

    inputs: Sequence[Sequence[str]]
    outputs: Sequence[str]
    predict: Callable[[NDArray], NDArray]
    classify: Callable[[NDArray], Sequence[str]] | None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `lpjax predict --help`.")


def run(argv: list[str]) -> None:
    parser = _Parser(
        prog="lpjax predict",
        description="Apply a trained network to each row of a table, and print CSV: a header, then "
        "for each row the predicted class, if there are classes, and the network's outputs.",
    )
    parser.add_argument("network", metavar="FILE.xml", type=Path, help="a TMVA weight file")
    parser.add_argument(
        "table",
        metavar="TABLE",
        help="CSV, TSV or columns set apart by spaces; the inputs are found by name if it has a "
        "header, and else by position",
    )
    parser.add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', if the table is unclear"
    )
    options = parser.parse_args(argv)
    predictor = _load(options.network)
    table = read_table(options.table, decimal=options.decimal)
    outputs = predictor.predict(table.numbers(_columns(table, options.table, predictor.inputs)))
    header, rows = list(predictor.outputs), (list(map(str, row)) for row in outputs)
    if predictor.classify is not None:
        labels = map(_inert, predictor.classify(outputs))
        header, rows = ["label", *header], ([a, *b] for a, b in zip(labels, rows, strict=True))
    _print(list(map(_inert, header)), rows)


def _load(path: Path) -> Predictor:
    return _from_tmva(read_tmva(path))


def _from_tmva(network: TMVANetwork) -> Predictor:
    def names(variable: str) -> list[str]:
        own = network.attributes.get(("Variable", variable), {})
        is_array = own.get("Expression", variable) != variable  # Its entries share one label.
        return [variable, *(own[key] for key in ("Label", "Internal")[is_array:] if own.get(key))]

    def largest(outputs: NDArray) -> list[str]:
        return [network.classes[i] for i in outputs.argmax(axis=1)]

    def signal_or_not(outputs: NDArray) -> list[str]:
        signal, other = sorted(network.classes, key=lambda name: name != "Signal")
        return np.where(outputs[:, 0] > 0.5, signal, other).tolist()

    outputs = network.output_names
    classify = None
    if network.classes and len(outputs) > 1:
        classify = largest
    elif network.classes and network.output == "sigmoid":
        classify = signal_or_not
    return Predictor(list(map(names, network.variables)), outputs, network.predict, classify)


def _columns(table: Table, path: str, inputs: Sequence[Sequence[str]]) -> list[int]:
    """The position of each input in `table`."""
    if table.names is None:
        if table.width != len(inputs):
            raise ValueError(
                f"{path} has {table.width} columns and no header, but the network has "
                f"{len(inputs)} inputs; add a header with their names, such as {inputs[0][0]!r}"
            )
        return list(range(table.width))
    owners: dict[int, str] = {}
    for names in inputs:
        index = table.index(next((name for name in names if name in table), names[0]))
        if index in owners:
            raise ValueError(
                f"{path}: column {index + 1} would serve both {owners[index]!r} and {names[0]!r}; "
                "give each its own, spelt exactly"
            )
        owners[index] = names[0]
    return list(owners)


def _inert(text: str) -> str:
    """`text` with an apostrophe before anything that a spreadsheet would run."""
    return _FORMULA.sub(r"\1'", text)


def _print(header: list[str], rows: Iterable[list[str]]) -> None:
    try:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the flush at exit.
