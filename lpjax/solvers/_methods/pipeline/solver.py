"""The exact micro-batch pipeline."""

import dataclasses

from jax.sharding import Mesh

from lpjax.solvers._core import options
from lpjax.solvers._core.interface import Method


@dataclasses.dataclass(frozen=True)
class Pipeline(Method):
    """Parts of the batch follow each other through the devices, forward and then back. Exact.

    The examples are on axis 0 of the state's largest leaf, and need not divide evenly. Leaves of
    another length go with every part. If the step might couple the examples, as batch normalisation
    and a dropout mask for the whole batch do, the batch stays whole and a warning says why.

    Args:
        microbatches: the number of parts. On `P` devices, each idles for `P - 1` of the
            `microbatches + P - 1` turns; but smaller parts use a device less well.
        mesh: split the layers over the devices along `axis`. On one device this is `Serial`.
        axis: the mesh axis that holds the layers.
        recompute, vectorize: as for `Serial`.
    """

    microbatches: int
    mesh: Mesh | None = None
    axis: str = "layers"
    _: dataclasses.KW_ONLY
    recompute: bool | None = None
    vectorize: bool | None = None

    def __post_init__(self) -> None:
        options.whole_number("microbatches", self.microbatches, 1)
        super().__post_init__()
