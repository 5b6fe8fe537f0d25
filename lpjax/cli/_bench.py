"""`lpjax bench`."""

import argparse
import functools
import json
from pathlib import Path

from lpjax.benchmark import _cases, _run
from lpjax.cli._mesh import split_cpu


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="lpjax bench",
        description="Time one gradient by lax.scan and by each solver, on this machine.",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--case", action="append", help="run only this case; may be repeated")
    parser.add_argument(
        "--suite",
        choices=("standard", "shapes", "scaling"),
        default="standard",
        help="the main cases, Auto on assorted networks, or growing depths and batches",
    )
    parser.add_argument(
        "--seconds", type=float, default=3.0, help="the least time to spend timing each table"
    )
    options = parser.parse_args(argv)
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        raise ValueError(f"--json {options.json} must name a file in a folder that exists.")

    split_cpu(2)
    suites = {
        "standard": _cases.cases,
        "shapes": _cases.shape_cases,
        "scaling": _cases.scaling_cases,
    }
    known = {case.name: case for case in suites[options.suite]()}
    if unknown := set(options.case or ()) - set(known):
        raise ValueError(f"Unknown case {unknown.pop()!r}. Choose from {', '.join(known)}.")
    chosen = [known[name] for name in options.case or known]
    results = _run.run(chosen, options.seconds, functools.partial(print, flush=True))
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")
