"""Passing C-points from one solve to the next, whatever the device counts of the two."""

import jax.numpy as jnp
from jax import lax

from lpjax.solvers._inputs import flatten
from lpjax.solvers._interface import Method
from lpjax.solvers._layout import Layout
from lpjax.solvers._solution import Solution
from lpjax.solvers._state import Leaves, rows


def spacing(method: Method, depth: int) -> int:
    """Layers from one C-point to the next; 0 for a method without C-points."""
    return next(iter(method._factors(depth)), 0)


def real_points(points: Leaves | None, count: int, backward: bool) -> Leaves | None:
    """The `count` points that are not padding, which follows them in the order of the pass."""
    if not points:
        return None
    return rows(points, slice(len(points[0]) - count, None) if backward else slice(count))


def guessed_points(
    guess: Solution | None, layout: Layout, state: Leaves, backward: bool
) -> Leaves | None:
    """The padded C-points that a pass starts from, or None if `guess` holds none for it."""
    if guess is None:
        return None
    _check(guess, layout.depth, state)
    wanted = spacing((layout.adjoint if backward else layout.forward).method, layout.depth)
    if wanted == 0:
        return None
    if guess._points is not None and wanted % guess._spacing == 0:
        known, every = guess._points, wanted // guess._spacing
    elif guess.states is not None:
        known, every = rows(flatten(guess.states, "guess")[0], slice(1, None)), wanted
    else:
        return None
    first = len(known[0]) % every if backward else every - 1
    padding = layout.padded_depth // wanted - layout.depth // wanted
    widths = (padding, 0) if backward else (0, padding)
    return [
        jnp.pad(lax.stop_gradient(x).astype(u.dtype), [widths] + [(0, 0)] * u.ndim)
        for x, u in zip(rows(known, slice(first, None, every)), state, strict=True)
    ]


def _check(guess: Solution, depth: int, state: Leaves) -> None:
    if not isinstance(guess, Solution):
        raise TypeError(f"guess must be an earlier Solution, not {type(guess).__name__}.")
    if guess._depth != depth:
        raise ValueError(f"guess comes from {guess._depth} layers, but params has {depth}.")
    theirs, ours = ([x.shape for x in xs] for xs in (flatten(guess.final, "guess")[0], state))
    if theirs != ours:
        raise ValueError(f"guess holds states of shapes {theirs}, but those of u0 are {ours}.")
