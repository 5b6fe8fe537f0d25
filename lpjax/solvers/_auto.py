"""The default solver."""

import dataclasses

from jax.sharding import Mesh

from lpjax.solvers import _options
from lpjax.solvers._interface import Method, Solver
from lpjax.solvers._serial import Serial
from lpjax.solvers._workload import Workload


@dataclasses.dataclass(frozen=True)
class Auto(Solver):
    """Leaves the choice of solver to lpjax. It always chooses `Serial`."""

    mesh: Mesh | None = None
    axis: str = "layers"

    def __post_init__(self) -> None:
        _options.check_mesh(self.mesh, self.axis)

    def _choose(self, workload: Workload) -> Method:
        return Serial(mesh=self.mesh, axis=self.axis)
