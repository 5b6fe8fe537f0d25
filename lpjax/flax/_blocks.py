"""What linen and nnx have in common: a solve over blocks that read and write named variables."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import lpjax
from lpjax.models.internal import Solve, solve_stateful, unpacking
from lpjax.solvers import Solver

Variables = dict[str, Any]
# (variables, u) -> (next u, the variables afterwards). It may add variables of its own.
Block = Callable[[Variables, Any], tuple[Any, Variables]]
INPUT, OUTPUT = "args", "per-layer output"


class Results:
    """Takes a block's `x` or `(x, y)` apart, and gives the whole stack's result the same form."""

    def __init__(self) -> None:
        self.paired = False
        self.output_structure: Any = None

    def split(self, result: Any, u: Any) -> tuple[Any, Any]:
        expected: Any = jax.tree.structure(u)
        self.paired = expected != jax.tree.structure(result)
        if self.paired and not (
            isinstance(result, tuple)
            and len(result) == 2
            and expected == jax.tree.structure(result[0])
        ):
            raise TypeError(
                f"A block must return x or (x, y), where x is like its first argument, {expected}, "
                f"but it returned {jax.tree.structure(result)}."
            )
        after, output = result if self.paired else (result, None)
        self.output_structure = jax.tree.structure(output)
        for (path, old), new in zip(
            jax.tree.leaves_with_path(u), jax.tree.leaves(after), strict=True
        ):
            if jnp.shape(new) != jnp.shape(old):
                raise ValueError(
                    f"The block changes the shape of x{jax.tree_util.keystr(path)} from "
                    f"{jnp.shape(old)} to {jnp.shape(new)}. Put it before or after the stack."
                )
        return after, output

    def join(self, final: Any, outputs: Any) -> Any:
        if not self.paired:
            return final
        return final, self.output_structure.unflatten(jax.tree.leaves(outputs))


def advance(before: Any, after: Any, dt: Array | float, *, timed: bool = True) -> Any:
    """Scale a block's increment by `dt`. At 1 this is the block's own result.

    Without a `t_final`, `dt` needs no gradient, so that can hold for infinite values too.
    """

    def scale(u: Any, v: Any) -> Any:
        if not jnp.issubdtype(jnp.result_type(v), jnp.inexact):
            return v
        # An infinity that stays, as in a mask, has no increment. Other zeros have a gradient.
        increment = jnp.where(jnp.isinf(v) & (v == u), 0, v - u)
        if not timed:
            return jnp.where(dt == 1, v, jnp.asarray(u + dt * increment, jnp.result_type(v)))
        # Only at 1 is `v` the base: for short steps, `dt - 1` would round `dt` away.
        base, length = jnp.where(dt == 1, v, u), jnp.where(dt == 1, dt - 1, dt)
        return jnp.asarray(base + length * increment, jnp.result_type(v))

    return jax.tree.map(scale, before, after)


def common_depth(layers: Variables, advice: str, depth: int | None = None) -> int:
    """The length of axis 0, which all leaves must agree on."""
    source = "length"
    for name, tree in layers.items():
        for path, x in jax.tree.leaves_with_path(tree):
            leaf, shape = name + jax.tree_util.keystr(path), jnp.shape(x)
            if not shape:
                raise ValueError(f"{leaf} is a scalar, so it has no axis of layers. {advice}")
            if depth is None:
                source, depth = leaf, shape[0]
            if shape[0] != depth:
                raise ValueError(
                    f"{leaf} has {shape[0]} layers, but {source} has {depth}. {advice}"
                )
    if depth is None:
        raise ValueError(f"No array has an axis of layers, so the depth is unknown. {advice}")
    return depth


def solve_blocks(
    block: Block,
    layers: Variables,
    u0: Any,
    *,
    depth: int,
    written: Collection[str],
    weights: Callable[[Variables], Any],
    t_final: Any,
    solver: Solver,
    adjoint: Solver | None,
    solve: Solve,
) -> tuple[Any, Variables]:
    """Return the last state, and every layer's `written` variables.

    `weights` makes the `p` of a caller's own coarse step out of one layer's variables.
    """

    def step(layer: Variables, u: Any, dt: Any) -> tuple[Any, Variables]:
        after, variables = block(layer, u)
        after = advance(u, after, dt, timed=t_final is not None)
        return after, {name: variables[name] for name in written}

    if not jax.tree.leaves(layers):
        layers = layers | {"layer index": jnp.arange(depth)}
    return solve_stateful(
        step,
        layers,
        u0,
        update=bool(written),
        differentiable=True,
        t_final=t_final,
        solver=solver,
        adjoint=adjoint,
        solve=unpacking(solve, lambda coarse, layer, u, dt: coarse(weights(layer), u, dt)),
    )


def scan_blocks(
    block: Block,
    steps: Variables,
    u0: Any,
    *,
    depth: int,
    stacked: Collection[str],
    carried: Variables,
    weights: Callable[[Variables], Any],
    **options: Any,
) -> tuple[Any, Variables]:
    """The same for a recurrence, whose body is the bare block. `options` are for `lpjax.scan`.

    Returns the last state, with every step's `stacked` variables and the last `carried` ones.
    """

    def body(carry: tuple[Any, Variables], step: Variables) -> tuple[Any, Variables]:
        u, variables = block(step | carry[1], carry[0])
        return (u, {k: variables[k] for k in carried}), {k: variables[k] for k in stacked}

    def coarse_step(coarse: Any, step: Variables, carry: Any, dt: Any) -> Any:
        return coarse(weights(step), carry[0], dt), carry[1]

    scan: Any = lpjax.scan
    result: Any = unpacking(scan, coarse_step)(body, (u0, carried), steps, depth, **options)
    (final, last), stacks = result
    return final, stacks | last
