"""`lpjax bench`."""

import json
from pathlib import Path
from typing import TypeVar

import jax

from lpjax.benchmark.internal import (
    count_tasks,
    recurrence_cases,
    run_cases,
    run_layers,
    run_recurrences,
    suite,
    tasks,
    time_tasks,
    timed_cases,
)
from lpjax.cli._mesh import split_cpu
from lpjax.cli._parser import Parser
from lpjax.cli._suggest import unknown_choice

T = TypeVar("T")


def run(argv: list[str]) -> int:
    parser = Parser(
        prog="lpjax bench",
        description="Time one gradient by lax.scan and by each solver, on this machine.",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument(
        "--markdown",
        type=Path,
        metavar="FILE",
        help="run the accelerator suite, and write its tables here",
    )
    parser.add_argument(
        "--case",
        action="append",
        help="run only this case, by its name in the tables; may be repeated",
    )
    parser.add_argument(
        "--suite",
        choices=("standard", "recurrences", "shapes", "scaling", "layers", "accelerator"),
        help="the main networks, long recurrences, Auto on assorted networks, growing depths and "
        "batches, each layer's VJP against autodiff, or the checks and cases for a GPU",
    )
    parser.add_argument(
        "--target",
        choices=("h100",),
        help="compile the accelerator suite for this card, which need not be here, and count",
    )
    parser.add_argument(
        "--seconds", type=float, default=3.0, help="the least time to spend timing each table"
    )
    options = parser.parse_args(argv)
    for flag, path in (("--json", options.json), ("--markdown", options.markdown)):
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise ValueError(f"{flag} {path} must name a file in a folder that exists.")
    if (options.target or options.markdown) and options.suite not in (None, "accelerator"):
        raise ValueError(f"--target and --markdown do not go with --suite {options.suite}.")
    shown: list[str] = []

    def show(text: str) -> None:
        print(text, flush=True)
        shown.append(text)
        if options.markdown:  # At once, so that a run that is cut off leaves what it has.
            options.markdown.write_text("\n".join(shown) + "\n")

    if options.target:
        jax.config.update("jax_platforms", "cpu")
        results = count_tasks(_choose(tasks(), options.case), show)
    elif options.suite == "accelerator" or options.markdown:
        results = time_tasks(_choose(tasks(), options.case), options.seconds, show)
    elif options.suite == "layers":
        layers = _choose(timed_cases(), options.case)
        results = run_layers(layers, options.seconds, show)
    elif options.suite == "recurrences":
        split_cpu(2)
        results = run_recurrences(_choose(recurrence_cases(), options.case), options.seconds, show)
    else:
        split_cpu(2)
        cases = _choose(suite(options.suite or "standard"), options.case)
        results = run_cases(list(cases.values()), options.seconds, show)
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")
    return int(not all(check["passed"] for check in results.get("checks", ())))


def _choose(known: dict[str, T], names: list[str] | None) -> dict[str, T]:
    if unknown := set(names or ()) - set(known):
        raise unknown_choice("case", unknown.pop(), known)
    return {name: known[name] for name in names or known}
