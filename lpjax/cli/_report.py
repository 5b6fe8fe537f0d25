"""`lpjax report`."""

import sys
from pathlib import Path

from lpjax.cli._compare import cells_of, figure_of, read_run, table_of
from lpjax.cli._csv import inert, print_csv
from lpjax.cli._parser import Parser


def run(argv: list[str]) -> None:
    parser = Parser(
        prog="lpjax report",
        description="Compare runs: a table of the settings that differ and the results, and a "
        "figure of their training curves.",
    )
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="a run, or a folder of runs or sweeps"
    )
    parser.add_argument("--csv", action="store_true", help="print CSV, with every digit")
    parser.add_argument(
        "--figure",
        type=Path,
        metavar="FILE",
        help="where the figure goes; by default report.png, or with --csv nowhere",
    )
    options = parser.parse_intermixed_args(argv)
    found = [path for folder in options.folders for path in _expand(folder.expanduser())]
    runs = [read_run(path) for path in {path.resolve(): path for path in found}.values()]
    if options.csv:
        header, rows = cells_of(runs)
        cells = (["" if x is None else inert(str(x)) for x in row] for row in rows)
        print_csv(list(map(inert, header)), cells)
    else:
        print(table_of(runs), flush=True)
    if options.figure or (not options.csv and any(run.history for run in runs)):
        path = (options.figure or Path("report.png")).expanduser()
        figure_of(runs).savefig(path)
        print(f"The figure is in {path}", file=sys.stderr if options.csv else sys.stdout)


def _expand(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder.")
    for levels in ("metrics.csv",), ("*/metrics.csv", "*/*/metrics.csv"):
        if runs := [path.parent for pattern in levels for path in folder.glob(pattern)]:
            # Padding sorts job 2 before job 10.
            return sorted(
                runs, key=lambda run: [p.zfill(9) if p.isdigit() else p for p in run.parts]
            )
    raise FileNotFoundError(f"{folder} holds no run: there is no metrics.csv in it or its folders.")
