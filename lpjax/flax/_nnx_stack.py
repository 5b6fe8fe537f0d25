"""The nnx module that runs blocks by a solver."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

import lpjax
from lpjax.flax._blocks import OUTPUT, Variables, common_depth, solve_blocks
from lpjax.flax._nnx_graph import SplitBlocks
from lpjax.flax._writes import find_writes
from lpjax.models.internal import AUTO, Solve
from lpjax.solvers import Solver

_ADVICE = "Give a list of blocks, or a module made by nnx.vmap with the layers on axis 0."


class Stack(nnx.Module):
    """Runs nnx blocks one after the other, by `lpjax.solve`.

    It has no variables of its own, and updates the blocks' statistics and random streams in place,
    so it can be kept as an attribute or made anew in each call. Random streams advance as in a loop
    over the blocks. In a module made by `nnx.vmap`, scalars are shared and every other array has
    the layers on axis 0, so pass shared weights as an argument.

    Args:
        blocks: a list of blocks that differ only in their arrays, or one module made by `nnx.vmap`.
        solver, adjoint: the solvers of the forward and the backward pass.
        t_final: scales each block's increment, `block(x) - x`, by `t_final / depth`.
    """

    def __init__(
        self,
        blocks: nnx.Module | Sequence[nnx.Module],
        *,
        solver: Solver = AUTO,
        adjoint: Solver | None = None,
        t_final: Any = None,
    ) -> None:
        for block in blocks if isinstance(blocks, Sequence) else [blocks]:
            if not isinstance(block, nnx.Module) or not callable(block):
                raise TypeError(
                    f"A block must be an nnx.Module with a __call__, not {type(block).__name__}. "
                    "For linen, use lpjax.flax.scan."
                )
        if isinstance(blocks, nnx.Sequential) and len({*map(type, blocks.layers)}) == 1:
            raise TypeError(
                "An nnx.Sequential of like layers may be the blocks or one stacked block. Pass its "
                ".layers for the first, or wrap it in a module of your own for the second."
            )
        self.blocks = blocks if isinstance(blocks, nnx.Module) else nnx.List(blocks)
        self.solver, self.adjoint, self.t_final = solver, adjoint, t_final

    def __call__(self, x: Any, /, *args: Any, solve: Solve = lpjax.solve, **kwargs: Any) -> Any:
        """Run `x = block(x, *args, **kwargs)` for every block; `solve` stands in for lpjax's.

        If the blocks return `(x, y)`, so does the stack, with the layers on axis 0 of `y`.
        """
        split = SplitBlocks(self.blocks, args, kwargs)
        layers = dict(split.layers)
        depth = common_depth(layers, _ADVICE, len(split.roots) if split.listed else None)
        variables = layers | split.shared
        written = find_writes(split.run, layers, split.shared, x)
        counters = [name for name in written if isinstance(variables.get(name), nnx.RngCount)]
        for name in written:
            if name in split.tied or (name in split.shared and name not in counters):
                raise ValueError(
                    f"The blocks write to {name}, which they share. Layers that run at once can "
                    "only write variables of their own: give each one, or pass it on as part of x."
                )

        counts = {}
        for name, draws in _count_draws(split, counters, x).items():
            if name in split.shared:
                # As in a loop, each layer takes up the stream where the one before left it.
                layers[name] = _plus(variables[name], draws * jnp.arange(depth, dtype=draws.dtype))
            counts[name] = _plus(variables[name], draws * (depth if name in split.shared else 1))
        final, new = solve_blocks(
            split.run,
            layers,
            x,
            depth=depth,
            written=[name for name in written if name not in counters],
            weights=lambda layer: split.merge(layer)["block"],
            t_final=self.t_final,
            solver=self.solver,
            adjoint=self.adjoint,
            solve=solve,
        )
        outputs = new.pop(OUTPUT, None)
        split.update(new | counts)
        return split.results.join(final, outputs)


def _count_draws(split: SplitBlocks, counters: list[str], u: Any) -> Variables:
    """How many keys a block takes from each stream. Knowing it needs none of the solve's states."""
    if not counters:
        return {}
    blank = {
        name: jax.tree.map(lambda x: jnp.zeros((), x.dtype), (split.layers | split.shared)[name])
        for name in counters
    }

    def draws(layer: Variables, u: Any) -> Variables:
        after = split.run(layer | blank, u)[1]
        return {name: after[name][...] for name in counters}

    def count(layers: Variables, u: Any) -> Variables:
        first, batch = jax.tree.map(lambda x: x[:1], layers), jax.tree.map(lambda x: x[None], u)
        try:
            return jax.vmap(draws, out_axes=None)(first, batch)
        except ValueError as error:
            raise ValueError(
                f"The number of keys that a block draws ({', '.join(counters)}) must not depend on "
                "its input or weights. Draw them outside any nnx.cond or nnx.while_loop."
            ) from error

    # Compiled, only the counting is left of the block.
    return jax.jit(count)(*jax.lax.stop_gradient((split.layers, u)))


def _plus(counter: nnx.RngCount, draws: jax.Array) -> Any:
    return jax.tree.map(lambda count: count + draws, counter)
