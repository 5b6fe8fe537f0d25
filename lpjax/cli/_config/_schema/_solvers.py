"""The options of `solver` and `adjoint`. Each builds a solver for a mesh."""

from dataclasses import dataclass
from typing import Any, ClassVar

from jax.sharding import Mesh

from lpjax.solvers import MGRIT, Auto, Chunks, Downsample, Newton, Pipeline, Serial, Solver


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


@dataclass
class ChunksConfig:
    name: ClassVar[str] = "chunks"
    count: int | None = Chunks.count
    overlap: int | None = Chunks.overlap
    max_iterations: int = Chunks.max_iterations
    rtol: float | None = Chunks.rtol
    on_failure: str = Chunks.on_failure

    def build(self, mesh: Mesh | None) -> Solver:
        return Chunks(**vars(self), mesh=mesh)


@dataclass
class NewtonConfig:
    name: ClassVar[str] = "newton"
    jacobian: str = Newton.jacobian
    max_iterations: int = Newton.max_iterations
    rtol: float | None = Newton.rtol
    on_failure: str = Newton.on_failure

    def build(self, mesh: Mesh | None) -> Solver:
        return Newton(**vars(self), mesh=mesh)


OPTIONS = (SerialConfig, MGRITConfig, AutoConfig, PipelineConfig, ChunksConfig, NewtonConfig)
