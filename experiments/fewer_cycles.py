"""Ways to need fewer cycles, tried on a trained narrow network: what each gains and costs."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from matplotlib.figure import Figure

import lpjax
from experiments import _study
from experiments._study import Row
from lpjax.benchmark.internal import T_FINAL, Network, Params, loss, misfit
from lpjax.solvers.internal import mgrit_pass, relative_error, timed

RTOL = 1e-5
BASE = lpjax.MGRIT(8, rtol=RTOL, max_iterations=64, on_failure="ignore")
VARIANTS: dict[str, dict[str, Any]] = {
    "sum": {},
    "identity": {"coarse": "identity"},
    "inject": {"coarse": "inject"},
    "sum, then identity": {"coarse": ("sum", "identity")},
    "identity, then sum": {"coarse": ("identity", "sum")},
    "sum, FCF": {"relaxation": "FCF"},
    "sum, FCF, weight 0.7": {"relaxation": "FCF", "c_weight": 0.7},
    "sum, FCF, weight 1.3": {"relaxation": "FCF", "c_weight": 1.3},
}
NEWTON = lpjax.Newton(rtol=RTOL, on_failure="ignore")


def dependent_steps(solver: Any, depth: int, cycles: int) -> int:
    if isinstance(solver, lpjax.Newton):  # An associative scan goes up a tree and down again.
        return cycles * (2 * math.ceil(math.log2(depth)) + 2)
    return mgrit_pass(solver, depth, 1, cycles).dependent


def study(network: Network, variants: Sequence[str]) -> list[Row]:
    params, u0, depth = network.trained_weights(), network.inputs(), network.depth
    scans = [timed(jax.jit(jax.grad(loss(network.scanned(n)))), params, u0) for n in (1, 4)]
    scan_seconds, exact = min(scans, key=lambda scan: scan[0])

    def row(name: str, cycles: Sequence[int], dependent: int, seconds: float, grad: Params) -> Row:
        return {
            "method": name,
            "forward_cycles": cycles[0],
            "adjoint_cycles": cycles[1],
            "dependent_steps": dependent,
            "time_over_scan": seconds / scan_seconds,
            "gradient_error": relative_error(grad, exact),
        }

    def solved(name: str, solver: Any, adjoint: Any, earlier: Params | None = None) -> Row:
        def reported(params: Params, solve: Any) -> Array:
            options = {"t_final": T_FINAL, "solver": solver, "adjoint": adjoint}
            return misfit(solve(network.step, params, u0, **options).final, u0)

        evaluate = jax.jit(lpjax.value_and_grad(reported))
        guess = None if earlier is None else evaluate(earlier)
        seconds, result = timed(lambda p: evaluate(p, guess=guess), params)
        cycles = [int(solution.iterations) for solution in result.forward + result.adjoint]
        dependent = sum(dependent_steps(solver, depth, count) for count in cycles)
        return row(name, cycles, dependent, seconds, result.grad)

    rows = [row("scan", (0, 0), 2 * depth, scan_seconds, exact)]
    for name in variants:
        solver = dataclasses.replace(BASE, **VARIANTS[name])
        rows.append(solved(name, solver, solver))
    rows.append(solved("sum, adjoint rtol 1e-3", BASE, dataclasses.replace(BASE, rtol=1e-3)))
    # One step of sign descent back, which is about what a step of Adam moves.
    earlier = jax.tree.map(lambda x, g: x + 1e-3 * jnp.sign(g), params, exact)
    rows.append(solved("sum, warm start", BASE, BASE, earlier))
    return [*rows, solved("Newton, associative scan", NEWTON, NEWTON)]


def plot(rows: Sequence[Row]) -> Figure:
    figure, panels = _study.panels(2, sharey=True)
    for axes, key in zip(panels, ("dependent_steps", "time_over_scan"), strict=True):
        axes.barh(*_study.columns(rows[::-1], "method", key))
        axes.set(xscale="log", xlabel=key.replace("_", " "))
    return figure


def main(argv: Sequence[str] | None = None) -> list[Row]:
    options = _study.parser(__doc__).parse_args(argv)
    if options.quick:
        rows = study(Network(256, (1, 4)), ["sum"])
    else:
        rows = study(Network(4096, (1, 8)), list(VARIANTS))
    _study.show(rows)
    _study.report("fewer_cycles", rows, plot, options.out)
    return rows


if __name__ == "__main__":
    main()
