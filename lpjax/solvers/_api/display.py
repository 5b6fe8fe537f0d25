"""How results show at the prompt and in a notebook."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from lpjax._tabulate import Rows, html_table, text_table
from lpjax.solvers._core.status import Status

if TYPE_CHECKING:
    from lpjax.solvers._api.gradient import Gradient
    from lpjax.solvers._api.plan import Estimate, Plan
    from lpjax.solvers._api.solution import Solution

_MOST_LEAVES = 4  # A larger tree is only counted.


def solution_text(solution: Solution) -> str:
    states = [] if solution.states is None else ["states"]
    names = ["final", *states, "iterations", "residual", "converged"]
    fields, status = _fields(solution, names), solution.status
    if getattr(status, "shape", None) == () and _is_readable(status) and status > Status.NOT_FASTER:
        fields.append(f"status={Status(int(status)).name}")
    return f"Solution({', '.join(fields)})"


def gradient_text(gradient: Gradient) -> str:
    passes = [f"forward={gradient.forward!r}", f"adjoint={gradient.adjoint!r}"]
    parts = _gradient_fields(gradient) + passes
    return "Gradient(\n" + "".join(f"    {part},\n" for part in parts) + ")"


def gradient_html(gradient: Gradient) -> str:
    rows = [
        (f"{name}[{n}]", *map(_brief, (s.final, s.iterations, s.residual, s.converged)))
        for name, solutions in (("forward", gradient.forward), ("adjoint", gradient.adjoint))
        for n, s in enumerate(solutions)
    ]
    caption = f"Gradient: {', '.join(_gradient_fields(gradient))}"
    return html_table(
        caption, ("solve", "final", "iterations", "residual", "converged"), rows, ">" * 5
    )


def plan_text(plan: Plan) -> str:
    tables = [f"{table[0]}:\n{text_table(*table[1:])}" for table in _plan_tables(plan)]
    return "\n".join([*tables, _verdict(plan)])


def plan_html(plan: Plan) -> str:
    return "".join(html_table(*table) for table in _plan_tables(plan)) + f"<p>{_verdict(plan)}</p>"


def _plan_tables(plan: Plan) -> list[tuple[str, Sequence[str], Rows, str]]:
    cycles = [(rule, *(count or ["not reached"] * 2)) for rule, count in plan.cycles.items()]
    headings = ("serial ms", "MiB", "piped ms", "MiB", "batches", "MGRIT ms", "MiB", "rule")
    forecasts = [
        (f.devices, *_cells(f.serial)[:2], *_cells(f.pipeline), *_cells(f.mgrit))
        for f in plan.forecasts
    ]
    return [
        (_measured(plan), ("coarse rule", "forward", "adjoint"), cycles, "<>>"),
        (_modelled(plan), ("devices", *headings), forecasts, ">>>>>>>><"),
    ]


def _measured(plan: Plan) -> str:
    if not plan.counted:
        return "Given cycles"
    return f"Measured cycles to a gradient error of {plan.gradient_error:g}"


def _modelled(plan: Plan) -> str:
    source = f" from the figures for {plan.priced_for}" if plan.priced_for else ""
    return f"Modelled time of one gradient{source}, and memory on each device"


def _verdict(plan: Plan) -> str:
    if plan.break_even is None:
        return "MGRIT does not beat the serial sweep on any of these."
    return f"MGRIT breaks even on {plan.break_even} device(s)."


def _cells(estimate: Estimate | None) -> tuple[str, str, str]:
    if estimate is None:
        return "-", "", ""
    return f"{estimate.seconds * 1e3:.2f}", f"{estimate.bytes / 2**20:.2f}", estimate.settings


def _gradient_fields(gradient: Gradient) -> list[str]:
    return _fields(gradient, ["value", *["aux"] * (gradient.aux is not None), "grad"])


def _fields(result: object, names: Iterable[str]) -> list[str]:
    return [f"{name}={_brief(getattr(result, name))}" for name in names]


def _brief(tree: Any) -> str:
    """A tree in a few words. It is not rebuilt, since a caller's node may check its leaves."""
    leaves = jax.tree.leaves(tree)
    if tree is None or (leaves and leaves[0] is tree):
        return _leaf(tree)
    if len(leaves) <= _MOST_LEAVES:
        if type(tree) is dict:
            return "{" + ", ".join(f"{key!r}: {_brief(x)}" for key, x in tree.items()) + "}"
        if type(tree) in (list, tuple):
            items = ", ".join(map(_brief, tree))
            return f"[{items}]" if type(tree) is list else f"({items}{',' * (len(tree) == 1)})"
    size = sum(math.prod(getattr(leaf, "shape", ())) for leaf in leaves)
    return f"<{type(tree).__name__} of {size:,} numbers in {len(leaves)} array(s)>"


def _leaf(x: Any) -> str:
    """A number's value, an array's type, or whatever JAX has put in their place."""
    if not (hasattr(x, "shape") and hasattr(x, "dtype")):
        return repr(x)
    if x.shape == () and _is_readable(x):
        value = x.item()
        return f"{value:.4g}" if isinstance(value, float | complex) else str(value)
    return f"{x.dtype}[{','.join(map(str, x.shape))}]"


def _is_readable(x: Any) -> bool:
    if isinstance(x, jax.core.Tracer) or jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended):
        return False
    if isinstance(x, jax.Array):
        return not x.is_deleted() and bool(x.addressable_shards)
    return isinstance(x, np.ndarray | np.generic)
