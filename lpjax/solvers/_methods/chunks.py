"""Chunks that run side by side, for recurrences that forget their start."""

import dataclasses

from jax.sharding import Mesh

from lpjax.solvers._core import options
from lpjax.solvers._core.chain import Chain
from lpjax.solvers._core.interface import Iterate, Iterative
from lpjax.solvers._trees import Index, Leaves, repeated

_SHORTEST_DEFAULT = 512
_MOST_BY_DEFAULT = 32
# A length with this few leading bits has the divisors that blocks of steps need.
_LENGTH_BITS = 4


@dataclasses.dataclass(frozen=True)
class Chunks(Iterative):
    """Cuts the steps into chunks, and runs them all at once, each from a guess of its start.

    Each chunk then starts again from its neighbour's end, and runs until it has rejoined its first
    path, so the overlap is as long as the recurrence remembers. Every seam is checked, in the
    forward and in the backward pass. It suits RNNs, filters and hidden Markov models.

    Two paths have joined if they agree to their last bits, or differ by a rounding error of the
    distance that they have moved, so a slow drift does not pass. A round of repair lasts as long as
    its slowest seam. With a mesh, the steps are padded to whole chunks, which copies the inputs.

    Args:
        count: the most chunks, on all devices together. By default there are up to 32, of 512
            steps or more in a long scan. That suits a CPU; give an accelerator more.
        overlap: before the first sweep, start each chunk this many steps early, or one whole chunk
            if that is less. It can save the repair. The seams are checked all the same.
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
        steps = min(self.overlap, chain.spacing)

        def run_up(i: Index, _: Leaves) -> Leaves:
            first = (i + 1) * chain.spacing - steps
            return chain.repeat(chain.step, first, steps, chain.typical_state)

        return Iterate(chain.each_interval(run_up, points))

    def improve(self, chain: Chain, iterate: Iterate, ends: Leaves) -> Iterate:
        return Iterate(ends)
