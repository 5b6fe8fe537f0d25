"""The exact sweep."""

import dataclasses

from jax.sharding import Mesh

from lpjax.solvers import _options
from lpjax.solvers._chain import Chain
from lpjax.solvers._interface import Method, Outcome, Progress
from lpjax.solvers._residual import residual_dtype
from lpjax.solvers._state import Leaves, row


class ExactMethod(Method):
    """A method that takes each layer once, in order."""

    def __post_init__(self) -> None:
        _options.check_switch("recompute", self.recompute)
        _options.check_switch("vectorize", self.vectorize)
        _options.check_mesh(self.mesh, self.axis)

    def _factors(self, depth: int) -> tuple[int, ...]:
        return ()

    def _most_sweeps(self) -> int:
        return 1

    def _history_length(self) -> int:
        return 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Serial(ExactMethod):
    """One layer after another, exactly: what `lax.scan` computes, with a leaner backward pass.

    Args:
        recompute: keep only about one state in `sqrt(depth)` for the backward pass, and recompute
            the rest. By default a few layers at a time are recomputed where that is faster.
        vectorize: form all layers' weight gradients in one batched pass rather than layer by
            layer. By default this is done on an accelerator that one layer does not fill.
        mesh: split the layers over the devices along `axis`. That divides the memory but not the
            time, since the devices take turns.
        axis: the mesh axis that holds the layers.
    """

    recompute: bool | None = None
    vectorize: bool | None = None
    mesh: Mesh | None = None
    axis: str = "layers"

    def _run(self, chain: Chain, guess: Leaves | None) -> Outcome:
        return sweep(chain)


def sweep(chain: Chain, history_length: int = 0) -> Outcome:
    incoming = chain.relay(lambda state: chain.cross(0, chain.length, state))
    ends, results = chain.finish(incoming, None)
    final = chain.ring.only_at(chain.last_device, row(ends, 0))
    progress = Progress.exact(residual_dtype(chain.start), history_length)
    return Outcome(final, results, None, progress)
