"""The chunks that `Auto` plans, which first look at whether the steps forget."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from lpjax.solvers._core.chain import Chain
from lpjax.solvers._core.status import Status
from lpjax.solvers._core.trips import while_loop
from lpjax.solvers._methods.chunks import Chunks
from lpjax.solvers._trees import Leaves, indices, is_continuous, repeated, select

_PLACES = 4
_STEPS_BETWEEN_LOOKS = 8
_SHARE_FOR_PROBING = 1 / 64  # of all steps
_NUDGE = 1 + 2**-6
_ROUNDING = 16  # epsilons
# A difference between two starts that shrinks this much within a chunk is as good as forgotten.
_FORGOTTEN = 1e-2


@dataclasses.dataclass(frozen=True)
class ProbedChunks(Chunks):
    """`Chunks`, unless a probe finds that the steps remember.

    In one block on an accelerator, a first sweep is as quick as a probe, and stands for it.
    """

    patience = 2

    def _useful_iterations(self, chain: Chain) -> tuple[int, int]:
        # A CPU's sweep takes too long to try another once the residual has failed to halve.
        return self.max_iterations, 0 if chain.loop.plan.for_cpu else self.max_iterations

    def declines(self, chain: Chain) -> Status | None:
        return None if chain.splits or chain.loop.plan.in_one_block else Status.NOT_FASTER

    def worth_trying(self, chain: Chain) -> Array:
        return forgets(chain)


class _Probe(NamedTuple):
    looks: Array
    states: Leaves  # one path at each place, then another at each
    gaps: Leaves  # between the two, in each element
    widest: Leaves  # the same at its largest so far


def forgets(chain: Chain) -> Array:
    """Whether paths from different starts come together within a chunk, in every element."""
    steps = min(chain.spacing, int(chain.depth * _SHARE_FOR_PROBING))
    most_looks = max(steps // _STEPS_BETWEEN_LOOKS, 2)
    span = max(chain.length - chain.loop.padding - most_looks * _STEPS_BETWEEN_LOOKS, 0)
    firsts = jnp.tile(indices(_PLACES) * (span // _PLACES), 2)

    def with_second_start(x: Array, typical: Array) -> Array:
        if not is_continuous(x):
            return x.at[_PLACES:].set(typical)
        # A factor keeps a variance positive, but only a sum moves the zeros of a derivative.
        return x.at[_PLACES:].set(x[_PLACES:] + 1 if chain.affine else typical * _NUDGE)

    def next_look(probe: _Probe) -> _Probe:
        steps = firsts + probe.looks * _STEPS_BETWEEN_LOOKS
        states = chain.repeat(jax.vmap(chain.step), steps, _STEPS_BETWEEN_LOOKS, probe.states)
        restarted = list(map(with_second_start, states, chain.typical_state))
        states = select(probe.looks == 0, restarted, states)
        gaps = _gaps(states)
        return _Probe(probe.looks + 1, states, gaps, list(map(jnp.maximum, gaps, probe.widest)))

    def has_shrunk(probe: _Probe, factor: float) -> Array:
        pairs = zip(probe.gaps, probe.widest, strict=True)
        return jnp.array([(gap <= factor * widest).all() for gap, widest in pairs], bool).all()

    def is_undecided(probe: _Probe) -> Array:
        is_apart = chain.any(~has_shrunk(probe, _FORGOTTEN))
        return (probe.looks < most_looks) & ((probe.looks == 0) | is_apart)

    states = repeated(chain.typical_state, 2 * _PLACES)
    start = _Probe(jnp.int32(0), states, _gaps(states), _gaps(states))
    # If the probe is shorter than a chunk, its gaps are taken to go on shrinking as they have.
    share_of_chunk = min((most_looks - 1) * _STEPS_BETWEEN_LOOKS / chain.spacing, 1)
    probe = while_loop(chain.loop, "probe", is_undecided, next_look, start)
    return has_shrunk(probe, _FORGOTTEN**share_of_chunk)


def _gaps(states: Leaves) -> Leaves:
    def gap(a: Array, b: Array) -> Array:
        rounding = _ROUNDING * min(jnp.finfo(a.dtype).eps, jnp.finfo(jnp.float32).eps) * abs(a)
        return jnp.where(a == b, 0, jnp.maximum(abs(a - b) - rounding, 0)).sum(0)

    return [gap(*jnp.split(x, 2)) for x in states if is_continuous(x)]
