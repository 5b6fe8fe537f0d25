"""The typed keys of `lpjax train`, and the objects that they stand for."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import optax
from jax.sharding import Mesh
from omegaconf import MISSING

from lpjax import data, layers
from lpjax.cli._mesh import MOST_DEVICES
from lpjax.models import ResNet
from lpjax.solvers import MGRIT, Auto, Serial, Solver


@dataclass
class PeaksConfig:
    name: ClassVar[str] = "peaks"
    train_size: int = 5000
    validation_size: int = 1000
    seed: int = 0

    def build(self) -> data.Dataset:
        return data.peaks(self.train_size, self.validation_size, self.seed)


@dataclass
class FashionMNISTConfig:
    name: ClassVar[str] = "fashion_mnist"
    path: str | None = None

    def build(self) -> data.Dataset:
        return data.fashion_mnist(self.path)


@dataclass
class IndianPinesConfig:
    name: ClassVar[str] = "indian_pines"
    path: str | None = None
    validation_share: float = 0.2
    seed: int = 0

    def build(self) -> data.Dataset:
        return data.indian_pines(self.path, self.validation_share, self.seed)


@dataclass
class DenseConfig:
    name: ClassVar[str] = "dense"
    depth: int = 64
    width: int = 16
    t_final: float = 5.0
    activation: str = "tanh"

    def build(self, classes: int) -> ResNet:
        opening = layers.Dense(self.width, activation=self.activation)
        step = layers.DenseStep(activation=self.activation)
        return ResNet(opening, step, layers.Classifier(classes), self.depth, self.t_final)


@dataclass
class ConvConfig:
    name: ClassVar[str] = "conv"
    depth: int = 16
    width: int = 16
    t_final: float = 1.0
    activation: str = "tanh"
    opening_size: int = 7
    opening_stride: int = 4

    def build(self, classes: int) -> ResNet:
        opening = layers.Conv(
            self.width, self.opening_size, self.opening_stride, activation=self.activation
        )
        step = layers.ConvStep(activation=self.activation)
        return ResNet(opening, step, layers.Classifier(classes), self.depth, self.t_final)


@dataclass
class SerialConfig:
    name: ClassVar[str] = "serial"

    def build(self, mesh: Mesh | None) -> Solver:
        return Serial()


@dataclass
class AutoConfig:
    name: ClassVar[str] = "auto"

    def build(self, mesh: Mesh | None) -> Solver:
        return Auto(mesh=mesh)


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

    def build(self, mesh: Mesh | None) -> Solver:
        options: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in vars(self).items()
        }
        try:
            return MGRIT(**options, mesh=mesh)
        except TypeError as error:
            raise ValueError(error) from error


@dataclass
class OptimizerConfig:
    learning_rate: float = 1e-2
    warmup: float = 0.05
    clip_norm: float = 1.0

    def __post_init__(self) -> None:
        for key in ("learning_rate", "clip_norm"):
            if not 0 < (value := getattr(self, key)) < math.inf:
                raise ValueError(f"optimizer.{key} must be positive and finite, got {value}.")
        if not 0 <= self.warmup < 1:
            raise ValueError(f"optimizer.warmup must be at least 0 and below 1, got {self.warmup}.")

    def build(self, steps: int) -> optax.GradientTransformation:
        rate = optax.warmup_cosine_decay_schedule(
            0.0, self.learning_rate, int(self.warmup * steps), steps
        )
        return optax.chain(optax.clip_by_global_norm(self.clip_norm), optax.adam(rate))


@dataclass
class TrainConfig:
    """Keyword arguments of `lpjax.training.train`."""

    steps: int = 1000
    batch_size: int | None = 100
    validate_every: int = 100
    warm_start: bool = False
    tikhonov: float = 0.0
    time_derivative: float = 0.0
    progress: bool = True

    def __post_init__(self) -> None:
        # The learning rate schedule needs this before `train` can check it.
        if self.steps < 1:
            raise ValueError(f"train.steps must be at least 1, got {self.steps}.")


@dataclass
class Config:
    experiment: str = MISSING
    out: str = "runs/${experiment}-${now:%Y%m%d-%H%M%S}"
    seed: int = 0
    devices: int = 1
    data: Any = MISSING
    model: Any = MISSING
    solver: Any = MISSING
    adjoint: Any = MISSING
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    train: TrainConfig = field(default_factory=TrainConfig)

    def __post_init__(self) -> None:
        if not self.out:
            raise ValueError("out must name a folder.")
        if not 0 <= self.seed < 2**32:
            raise ValueError(f"seed must be from 0 to 2**32 - 1, got {self.seed}.")
        if self.model.width < 1:
            raise ValueError(f"model.width must be at least 1, got {self.model.width}.")
        if not 1 <= self.devices <= MOST_DEVICES:
            raise ValueError(f"devices must be from 1 to {MOST_DEVICES}, got {self.devices}.")


GROUPS: dict[str, tuple[Any, ...]] = {
    "data": (PeaksConfig, FashionMNISTConfig, IndianPinesConfig),
    "model": (DenseConfig, ConvConfig),
    "solver": (SerialConfig, MGRITConfig, AutoConfig),
    "adjoint": (SerialConfig, MGRITConfig, AutoConfig),
}
