"""The solves that a model makes, found without running it."""

from typing import Any, NamedTuple

import jax

from lpjax.solvers import Serial, Solution, solve
from lpjax.training._modules._base import zero_batch
from lpjax.training._network import forward


class Sweep(NamedTuple):
    """One solve. `dt` is 1 if its step ignores it, and None if it is known only at run time."""

    layers: int
    dt: float | None


def sweeps(model: Any, params: Any, statistics: Any, example: Any) -> list[Sweep]:
    """Trace `model` for weights and statistics of these shapes."""
    found = []

    def noting(step: Any, layers: Any, u0: Any, **options: Any) -> Solution:
        solution = solve(step, layers, u0, **options)
        count, t_final = len(jax.tree.leaves(layers)[0]), options.get("t_final")
        if options.get("times") is not None or isinstance(t_final, jax.core.Tracer):
            found.append(Sweep(count, None))
        else:
            scaled = t_final is not None and _reads_dt(step, layers, u0)
            found.append(Sweep(count, float(options["t_final"]) / count if scaled else 1.0))
        return solution

    def run(params: Any, statistics: Any, inputs: Any) -> Any:
        return forward(model, params, statistics, inputs, None, solver=Serial(), solve=noting)

    jax.eval_shape(run, params, statistics, zero_batch(example))
    return found


def _reads_dt(step: Any, layers: Any, u0: Any) -> bool:
    program = jax.make_jaxpr(step)(jax.tree.map(lambda x: x[0], layers), u0, 1.0).jaxpr
    return any(x is program.invars[-1] for equation in program.eqns for x in equation.invars)
