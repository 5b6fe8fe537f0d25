"""Passing points from one solve to the next, whatever the device counts of the two."""

from jax import lax

from lpjax.solvers._api.inputs import flatten
from lpjax.solvers._api.solution import Solution
from lpjax.solvers._core.loop import Pass
from lpjax.solvers._trees import Leaves, padded, rows


def guessed_points(
    guess: Solution | None, state: Leaves, plan: Pass, depth: int, padded_depth: int, backward: bool
) -> Leaves | None:
    """The padded points that a pass starts from, or None if `guess` holds none for it."""
    if guess is None:
        return None
    _check(guess, depth, state)
    if not (plan.spacing and state):
        return None
    if guess._points is not None and plan.spacing % guess._spacing == 0:
        known, every = guess._points, plan.spacing // guess._spacing
    elif guess.states is not None:
        known, every = rows(flatten(guess.states, "guess")[0], slice(1, None)), plan.spacing
    else:
        return None
    known = rows(known, slice(len(known[0]) % every if backward else every - 1, None, every))
    known = [lax.stop_gradient(x).astype(u.dtype) for x, u in zip(known, state, strict=True)]
    return padded(known, padded_depth // plan.spacing, backward)


def _check(guess: Solution, depth: int, state: Leaves) -> None:
    if not isinstance(guess, Solution):
        raise TypeError(f"guess must be an earlier Solution, not {type(guess).__name__}.")
    if guess._depth != depth:
        raise ValueError(f"guess comes from {guess._depth} layers, but params has {depth}.")
    theirs = [x.shape[1:] for x in guess._points or ()]
    theirs = theirs or [x.shape for x in flatten(guess.final, "guess")[0]]
    ours = [x.shape for x in state]
    if theirs != ours:
        raise ValueError(f"guess holds states of shapes {theirs}, but those of u0 are {ours}.")
