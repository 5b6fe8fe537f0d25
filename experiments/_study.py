"""What the studies share: their command line and their output."""

import argparse
import csv
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lpjax.benchmark.internal import text_table

Row = dict[str, Any]


def parser(description: str | None, *, seeded: bool = False) -> argparse.ArgumentParser:
    """The options that every study takes."""
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--quick", action="store_true", help="a small version, for testing")
    result.add_argument(
        "--out",
        type=_folder,
        default="runs/studies",
        metavar="DIR",
        help="where the table and the figure go (default: %(default)s)",
    )
    if seeded:
        result.add_argument(
            "--seed", type=int, nargs="+", help="one run for each (default: 0 1 2, or 0 if quick)"
        )
    return result


def _folder(text: str) -> Path:
    """Made at once, so that a bad path fails before the study and not after it."""
    folder = Path(text).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot make {folder}: {error.strerror}") from None
    return folder


def report(name: str, rows: Sequence[Row], plot: Callable[..., Figure], out: Path) -> None:
    """Write `rows` to `out/name.csv`, and `plot(rows)` to `out/name.png`."""
    with open(out / f"{name}.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows({key: _cell(x, 6) for key, x in row.items()} for row in rows)
    plot(rows).savefig(out / f"{name}.png")
    print(f"Wrote {out / name}.csv and .png")


def over_seeds(
    name: str,
    options: argparse.Namespace,
    measure: Callable[[int], Iterable[Row]],
    summarise: Callable[[Sequence[Row]], Iterable[Row]],
    plot: Callable[..., Figure],
) -> None:
    """Run a study for each seed. The summary has a value for each, and the figure the first."""
    seeds = options.seed or ((0,) if options.quick else (0, 1, 2))
    runs = [[{"seed": seed} | row for row in measure(seed)] for seed in seeds]

    def joined(values: Iterable[Any]) -> str:
        cells = [_cell(x, 3) for x in values]
        return cells[0] if len(set(cells)) == 1 else ", ".join(cells)

    lines = zip(*map(summarise, runs), strict=True)
    show([{key: joined(row[key] for row in same) for key in same[0]} for same in lines])
    report(name, [row for run in runs for row in run], lambda _: plot(runs[0]), options.out)


def show(rows: Sequence[Row]) -> None:
    """Print `rows` as aligned columns."""
    cells = [[_cell(x, 3) for x in row.values()] for row in rows]
    print(text_table(list(rows[0]), cells, ">" * len(rows[0])))


def _cell(value: Any, digits: int) -> str:
    if value is None:
        return ""
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def groups(rows: Sequence[Row], key: str) -> dict[Any, list[Row]]:
    """The rows for each value of `key`, in the order of first appearance."""
    result: dict[Any, list[Row]] = {}
    for row in rows:
        result.setdefault(row[key], []).append(row)
    return result


def columns(rows: Sequence[Row], *keys: str) -> list[list[Any]]:
    return [[row[key] for row in rows] for key in keys]


def panels(count: int, **options: Any) -> tuple[Figure, list[Axes]]:
    """A row of plots, small enough for the documentation. `options` go to `Figure.subplots`."""
    figure = Figure(figsize=(10, 3.6), dpi=80, layout="constrained")
    figure.subplots(1, count, **options)
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    return figure, figure.axes
