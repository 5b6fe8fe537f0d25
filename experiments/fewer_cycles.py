"""Ways to need fewer cycles, tried on a trained narrow network: what each gains and costs."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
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
_MOST_NEWTON_STEPS = 64


def affine_scan(matrices: Array, offsets: Array) -> Array:
    """Every `x[n + 1] = matrices[n] x[n] + offsets[n]` from `x[0] = 0`, in logarithmic depth."""

    def compose(first: Any, second: Any) -> Any:
        return second[0] @ first[0], jnp.einsum("nij,nj->ni", second[0], first[1]) + second[1]

    return lax.associative_scan(compose, (matrices, offsets))[1]


def newton_gradient(network: Network, params: Params, u0: Array) -> tuple[Params, Array]:
    """Newton's method on all states at once, then the adjoint by one exact associative scan."""

    def step(p: Params, u: Array) -> Array:
        return network.step(p, u.reshape(u0.shape), T_FINAL / network.depth).ravel()

    def inputs(states: Array) -> Array:
        return jnp.concatenate([u0.reshape(1, -1), states[:-1]])

    def jumps(states: Array) -> Array:
        return jax.vmap(step)(params, inputs(states)) - states

    def jacobians(states: Array) -> Array:
        return jax.vmap(jax.jacfwd(step, 1))(params, inputs(states))

    def unfinished(loop: tuple[Array, Array]) -> Array:
        states, count = loop
        relative = jnp.linalg.norm(jumps(states), axis=1) / jnp.linalg.norm(states, axis=1)
        return ~(jnp.linalg.norm(relative) <= RTOL) & (count < _MOST_NEWTON_STEPS)

    def improve(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        states, count = loop
        return states + affine_scan(jacobians(states), jumps(states)), count + 1

    constant = jnp.tile(u0.ravel(), (network.depth, 1))
    states, count = lax.while_loop(unfinished, improve, (constant, jnp.int32(0)))
    last = jax.grad(misfit)(states[-1].reshape(u0.shape), u0).ravel()
    backward = jnp.roll(jacobians(states).mT[::-1], 1, 0)
    cotangents = affine_scan(backward, jnp.zeros_like(states).at[0].set(last))[::-1]
    _, pullback = jax.vjp(lambda p: jax.vmap(step)(p, inputs(states)), params)
    return pullback(cotangents)[0], count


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

    def by_mgrit(name: str, solver: Any, adjoint: Any, earlier: Params | None = None) -> Row:
        def reported(params: Params, solve: Any) -> Array:
            options = {"t_final": T_FINAL, "solver": solver, "adjoint": adjoint}
            return misfit(solve(network.step, params, u0, **options).final, u0)

        evaluate = jax.jit(lpjax.value_and_grad(reported))
        guess = None if earlier is None else evaluate(earlier)
        seconds, result = timed(lambda p: evaluate(p, guess=guess), params)
        cycles = [int(solution.iterations) for solution in result.forward + result.adjoint]
        dependent = sum(mgrit_pass(solver, depth, 1, count).dependent for count in cycles)
        return row(name, cycles, dependent, seconds, result.grad)

    rows = [row("scan", (0, 0), 2 * depth, scan_seconds, exact)]
    for name in variants:
        solver = dataclasses.replace(BASE, **VARIANTS[name])
        rows.append(by_mgrit(name, solver, solver))
    rows.append(by_mgrit("sum, adjoint rtol 1e-3", BASE, dataclasses.replace(BASE, rtol=1e-3)))
    # One step of sign descent back, which is about what a step of Adam moves.
    earlier = jax.tree.map(lambda x, g: x + 1e-3 * jnp.sign(g), params, exact)
    rows.append(by_mgrit("sum, warm start", BASE, BASE, earlier))

    seconds, (grad, count) = timed(jax.jit(lambda p: newton_gradient(network, p, u0)), params)
    dependent = (int(count) + 1) * (2 * math.ceil(math.log2(depth)) + 2)
    return [*rows, row("Newton, associative scan", (int(count), 1), dependent, seconds, grad)]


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
