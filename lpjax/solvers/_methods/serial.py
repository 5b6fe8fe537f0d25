"""The exact sweep."""

import dataclasses

from jax.sharding import Mesh

from lpjax.solvers._core.interface import Method


@dataclasses.dataclass(frozen=True, kw_only=True)
class Serial(Method):
    """One layer after another, exactly: what `lax.scan` computes, with a leaner backward pass.

    Args:
        recompute: keep only about one state in `sqrt(depth)` for the backward pass, and recompute
            the rest. By default a few layers at a time are recomputed where that is faster.
        vectorize: form all layers' weight gradients in one batched pass rather than layer by
            layer. By default this is done on an accelerator that one layer does not fill.
        split: move the work that is not sequential out of the loop, and do it for a block of steps
            at once. By default this is done for long scans whose steps share their weights.
        mesh: split the layers over the devices along `axis`. That divides the memory but not the
            time, since the devices take turns.
        axis: the mesh axis that holds the layers.
    """

    recompute: bool | None = None
    vectorize: bool | None = None
    split: bool | None = None
    mesh: Mesh | None = None
    axis: str = "layers"
