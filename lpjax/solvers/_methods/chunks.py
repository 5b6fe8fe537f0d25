"""Chunks that run side by side, for recurrences that forget their start."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh

from lpjax.solvers._core import options
from lpjax.solvers._core.chain import Chain, repeat
from lpjax.solvers._core.interface import Iterate, Iterative
from lpjax.solvers._trees import Index, Leaves, indices, is_continuous, repeated, select

_SHORTEST_DEFAULT = 512
_MOST_BY_DEFAULT = 32
# A length with this few leading bits has the divisors that blocks of steps need.
_LENGTH_BITS = 4

_PROBES = 4
_STEPS_BETWEEN_LOOKS = 8
_SHARE_FOR_PROBING = 1 / 64  # of all steps
# A difference between two starts that shrinks this much within a chunk is as good as forgotten.
_FORGOTTEN = 1e-2


@dataclasses.dataclass(frozen=True)
class Chunks(Iterative):
    """Cuts the steps into chunks, and runs them all at once, each from a guess of its start.

    Each chunk then starts again from its neighbour's end, and runs until it has rejoined its first
    path, so the overlap is as long as the recurrence remembers. Every seam is checked, in the
    forward and in the backward pass. It suits RNNs, filters and hidden Markov models.

    Args:
        count: the most chunks, on all devices together. By default there are up to 32, of 512
            steps or more in a long scan. That suits a CPU; give an accelerator more.
        overlap: before the first sweep, start each chunk this many steps early, or one whole chunk
            if that is less. It saves repairs, and no value can make the result wrong.
        max_iterations: the most rounds of repair. Each makes at least one more chunk exact.
        rtol, on_failure, mesh, axis: as for `MGRIT`.
    """

    count: int | None = None
    overlap: int | None = None
    max_iterations: int = 32
    rtol: float | None = None
    on_failure: str = "serial"
    mesh: Mesh | None = None
    axis: str = "layers"

    rejoins = True
    vectorize = True
    split = True

    def __post_init__(self) -> None:
        for name, least in (("count", 1), ("overlap", 0)):
            if getattr(self, name) is not None:
                options.whole_number(name, getattr(self, name), least)
        super().__post_init__()

    def spacing(self, depth: int) -> int:
        count = self.count or min(max(depth // _SHORTEST_DEFAULT, 4), _MOST_BY_DEFAULT)
        length = -(-depth // count)
        unit = 1 << max(length.bit_length() - _LENGTH_BITS, 0)
        return -(-length // unit) * unit if count > 1 else 0

    def start(self, chain: Chain, guess: Leaves | None) -> Iterate:
        points = guess or repeated(chain.typical_state, chain.intervals)
        if guess or not self.overlap:
            return Iterate(points)
        length = chain.length // chain.intervals
        steps = min(self.overlap, length)

        def run_up(i: Index, _: Leaves) -> Leaves:
            return repeat(chain.step, (i + 1) * length - steps, steps, chain.typical_state)

        return Iterate(chain.each_interval(run_up, points))

    def improve(self, chain: Chain, iterate: Iterate, ends: Leaves) -> Iterate:
        return Iterate(ends)


def forgets(chain: Chain) -> Array:
    """Whether paths from different starts come together within a chunk, at a few places."""
    length = chain.length // chain.intervals
    looks = max(min(length, int(chain.depth * _SHARE_FOR_PROBING)) // _STEPS_BETWEEN_LOOKS, 2)
    span = max(chain.length - chain.loop.padding - looks * _STEPS_BETWEEN_LOOKS, 0)
    firsts = jnp.tile(indices(_PROBES) * (span // _PROBES), 2)
    typical = repeated(chain.typical_state, _PROBES)

    def gap(states: Leaves) -> Array:
        pairs = (jnp.split(x, 2) for x in states if is_continuous(x))
        return sum((jnp.sum(abs(a - b).astype(jnp.float32)) for a, b in pairs), jnp.float32(0))

    def restarted(states: Leaves) -> Leaves:
        # Any change will do for an affine chain, where nothing else may ever move the state.
        others = [x[_PROBES:] + 1 for x in states] if chain.affine else typical
        return [jnp.concatenate([x[:_PROBES], y]) for x, y in zip(states, others, strict=True)]

    def advance(carry: tuple[Array, Leaves, Array, Array]) -> tuple[Array, Leaves, Array, Array]:
        look, states, first, _ = carry
        steps = firsts + look * _STEPS_BETWEEN_LOOKS
        states = repeat(jax.vmap(chain.step), steps, _STEPS_BETWEEN_LOOKS, states)
        states = select(look == 0, restarted(states), states)
        return look + 1, states, jnp.where(look == 0, gap(states), first), gap(states)

    def undecided(carry: tuple[Array, Leaves, Array, Array]) -> Array:
        look, _, first, last = carry
        return (look < looks) & ((look == 0) | chain.any(last > _FORGOTTEN * first))

    states = repeated(chain.typical_state, 2 * _PROBES)
    start = jnp.int32(0), states, gap(states), gap(states)
    _, _, first, last = lax.while_loop(undecided, advance, start)
    seen = min((looks - 1) * _STEPS_BETWEEN_LOOKS / length, 1)
    return last <= math.pow(_FORGOTTEN, seen) * first
