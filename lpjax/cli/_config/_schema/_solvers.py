"""The options of `solver` and `adjoint`. Each builds a solver for a mesh."""

from dataclasses import dataclass
from typing import Any, ClassVar

from jax.sharding import Mesh

from lpjax.solvers import MGRIT, Auto, Downsample, Pipeline, Serial, Solver


@dataclass
class SerialConfig:
    name: ClassVar[str] = "serial"

    def build(self, mesh: Mesh | None) -> Solver:
        return Serial(mesh=mesh)


@dataclass
class AutoConfig:
    name: ClassVar[str] = "auto"

    def build(self, mesh: Mesh | None) -> Solver:
        return Auto(mesh=mesh)


@dataclass
class PipelineConfig:
    name: ClassVar[str] = "pipeline"
    microbatches: int = 4

    def build(self, mesh: Mesh | None) -> Solver:
        return Pipeline(self.microbatches, mesh)


@dataclass
class MGRITConfig:
    name: ClassVar[str] = "mgrit"
    # These three take one value, or a list with one per level.
    factor: Any = MGRIT.factor
    coarse: Any = MGRIT.coarse
    relaxation: Any = MGRIT.relaxation
    levels: int | None = MGRIT.levels
    max_iterations: int = MGRIT.max_iterations
    rtol: float | None = 1e-2  # A mini-batch's gradient is noisier than this anyway.
    on_failure: str = MGRIT.on_failure
    recompute: bool | None = MGRIT.recompute
    vectorize: bool | None = MGRIT.vectorize
    border: str | None = MGRIT.border

    def build(self, mesh: Mesh | None) -> Solver:
        options: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in vars(self).items()
        }
        rules = self.coarse if isinstance(self.coarse, list) else [self.coarse]
        if "downsample" in rules:
            options["coarse"] = [Downsample(rule="sum") if r == "downsample" else r for r in rules]
        try:
            return MGRIT(**options, mesh=mesh)
        except TypeError as error:
            raise ValueError(error) from error


OPTIONS = (SerialConfig, MGRITConfig, AutoConfig, PipelineConfig)
