"""Passing points from one solve to the next, whatever the device counts of the two."""

from jax import lax

from lpjax.solvers._api.inputs import flatten
from lpjax.solvers._api.solution import Solution
from lpjax.solvers._core.loop import Pass
from lpjax.solvers._trees import Leaves, padded, pick, rows


def guessed_points(
    guess: Solution | None,
    state: Leaves,
    carried: list[bool],
    plan: Pass,
    depths: tuple[int, int],
    backward: bool,
) -> Leaves | None:
    """The padded points of the `carried` leaves, or None if `guess` holds none for this pass."""
    if guess is None:
        return None
    depth, padded_depth = depths
    _check(guess, depth, state)
    state, points = pick(state, carried), guess._points or []
    if not (plan.spacing and state):
        return None
    points = pick(points, carried) if len(points) == len(carried) else points
    if len(points) == len(state) and plan.spacing % guess._spacing == 0:
        known, every = points, plan.spacing // guess._spacing
    elif guess.states is not None and guess.saved_layers is None:
        known = rows(pick(flatten(guess.states, "guess")[0], carried), slice(1, None))
        every = plan.spacing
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
    # Leaves that the step passes on unchanged may have no points.
    remaining = iter(ours)
    if not all(shape in remaining for shape in theirs):
        raise ValueError(f"guess holds states of shapes {theirs}, but those of u0 are {ours}.")
