"""`lpjax predict`."""

import argparse
import sys
import warnings
from pathlib import Path

from lpjax.cli._csv import inert, print_csv
from lpjax.cli._parser import Parser, show_warning
from lpjax.cli._predict._predictor import Predictor, from_tmva
from lpjax.data.internal import read_inputs, warn_if_far
from lpjax.formats import read_tmva

_TRUTHS = {"true": True, "false": False}


def run(argv: list[str]) -> None:
    parser = Parser(
        prog="lpjax predict",
        description="Apply a trained network to each row of a table, and print CSV: a header, then "
        "for each row the predicted class, if there are classes, and the network's outputs.",
    )
    parser.add_argument(
        "network", metavar="DIR", type=Path, help="a folder of lpjax train, or a TMVA weight file"
    )
    parser.add_argument(
        "file",
        metavar="FILE",
        type=Path,
        help="a table (CSV, TSV, .xlsx, Parquet, Feather), in which the inputs are found by name "
        "if it has a header, and else by position; or an array in a .npy, .npz or IDX file",
    )
    parser.add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', if the table is unclear"
    )
    parser.add_argument(
        "--header",
        type=str.lower,
        choices=_TRUTHS,
        help="whether the first row holds names, if the table is unclear",
    )
    parser.add_argument(
        "--encoding", metavar="NAME", help="that of the table, such as cp1251, if it is not UTF-8"
    )
    parser.add_argument("--sheet", metavar="NAME", help="the sheet to read in a workbook")
    parser.add_argument(
        "--day-first",
        type=str.lower,
        choices=_TRUTHS,
        help="whether 01/02/2024 is in February, if neither the table nor the run tells",
    )
    parser.add_argument(
        "--allow-code",
        action="store_true",
        help="import and run the code that the run's config names",
    )
    parser.add_argument(
        "--config-dir",
        "-cd",
        action="append",
        default=[],
        metavar="DIR",
        help="as for lpjax resume",
    )
    options = parser.parse_args(argv)
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        predictor = _load(options)
        reading = {key: vars(options)[key] for key in ("decimal", "encoding", "sheet")}
        reading |= {key: _TRUTHS.get(vars(options)[key]) for key in ("header", "day_first")}
        encoding, aliases = predictor.encoding, predictor.aliases
        inputs, account = read_inputs(encoding, options.file, aliases, **reading)
        if account:
            print(f"lpjax: {account}", file=sys.stderr)
        outputs = predictor.predict(inputs)
        names = encoding._input_names() or [own[0] for own in aliases]
        warn_if_far(inputs, predictor.lowest, predictor.highest, names)
    header, rows = list(encoding.outputs), (list(map(str, row)) for row in outputs)
    if predictor.classify is not None:
        labels = map(inert, predictor.classify(outputs))
        header, rows = ["label", *header], ([a, *b] for a, b in zip(labels, rows, strict=True))
    print_csv(list(map(inert, header)), rows)


def _load(options: argparse.Namespace) -> Predictor:
    path = options.network.expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Give a run folder or a TMVA weight file.")
    if not path.is_dir():
        file = options.file.expanduser()
        if path.suffix != ".xml" and (file.is_dir() or file.suffix == ".xml"):
            raise ValueError(f"The network comes first: lpjax predict {file} {path}")
        return from_tmva(read_tmva(path))
    from lpjax.cli._predict._run import from_run  # A TMVA file needs neither Hydra nor Orbax.

    flags = [part for folder in options.config_dir for part in ("--config-dir", folder)]
    return from_run(path, flags + ["--allow-code"] * options.allow_code)
