"""The options of `model`. Each builds a network that suits a `Dataset`."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

from lpjax import layers, models
from lpjax._checks import check_count
from lpjax.data import Dataset
from lpjax.models import ResNet


@dataclass
class DenseConfig:
    name: ClassVar[str] = "dense"
    depth: int = 64
    width: int = 16
    t_final: float = 5.0
    activation: str = "tanh"

    def build(self, dataset: Dataset) -> ResNet:
        opening = layers.Dense(self.width, activation=self.activation)
        step = layers.DenseStep(activation=self.activation)
        head = layers.Classifier(dataset.classes)
        return ResNet(opening, step, head, self.depth, self.t_final)


@dataclass
class ConvConfig:
    name: ClassVar[str] = "conv"
    depth: int = 16
    width: int = 16
    t_final: float = 1.0
    activation: str = "tanh"
    opening_size: int = 7
    opening_stride: int = 4

    def build(self, dataset: Dataset) -> ResNet:
        opening = layers.Conv(
            self.width, self.opening_size, self.opening_stride, activation=self.activation
        )
        step = layers.ConvStep(activation=self.activation)
        head = layers.Classifier(dataset.classes)
        return ResNet(opening, step, head, self.depth, self.t_final)


@dataclass
class ConvnetConfig:
    """The layers of cuda-convnet's classic networks, around a residual stack."""

    name: ClassVar[str] = "convnet"
    depth: int = 16
    width: int = 16
    t_final: float = 1.0
    keep: float = 0.9

    def build(self, dataset: Dataset) -> models.Model:
        block = models.Sequential(
            layers.Conv(self.width, 3, 1, "relu"), layers.Dropout(keep=self.keep)
        )
        return models.Sequential(
            layers.Conv(self.width, 5, 1, "relu"),
            layers.MaxPool(3, 2),
            partial(layers.local_response_norm, size=min(5, self.width), scale=1e-2, pow=0.75),
            layers.Conv(self.width, 3, 1, "relu"),
            layers.AvgPool(3, 2),
            models.Stack(block, self.depth, self.t_final),
            layers.Dropout(keep=self.keep),
            layers.Dense(dataset.classes),
        )


@dataclass
class ResNetConfig:
    name: ClassVar[str] = "resnet"
    depth: int = 8  # of each stage
    widths: list[int] = field(default_factory=lambda: [12, 24])
    t_final: float = 1.0
    block: str = "single"
    buffer: list[int] = field(default_factory=lambda: [0, 0])
    opening_stride: int = 2
    pool: int | None = 1

    def build(self, dataset: Dataset) -> models.Model:
        options: dict[str, Any] = {"block": self.block, "buffer": self.buffer, "pool": self.pool}
        return models.multi_stage(
            dataset.classes,
            self.widths,
            self.depth,
            self.t_final,
            stride=self.opening_stride,
            **options,
        )


@dataclass
class TransformerConfig:
    name: ClassVar[str] = "transformer"
    depth: int = 32
    width: int = 32
    heads: int = 2
    t_final: float | None = 4.0
    dropout: float = 0.0
    buffer: list[int] = field(default_factory=lambda: [0, 0])

    def build(self, dataset: Dataset) -> models.Model:
        if dataset.train.task != "tokens":
            raise ValueError("model=transformer needs tokens, such as those of data=text.")
        return models.Transformer(
            dataset.classes, context=dataset.train.inputs.shape[1], **vars(self)
        )


@dataclass
class GRUConfig:
    name: ClassVar[str] = "gru"
    width: int = 32
    layers: int = 1
    implicit: bool = True
    pool: str = "mean"

    def build(self, dataset: Dataset) -> models.Model:
        return models.GRU(
            self.width, dataset.classes, self.layers, implicit=self.implicit, pool=self.pool
        )


@dataclass
class CharRNNConfig:
    name: ClassVar[str] = "char_rnn"
    width: int = 32
    layers: int = 1

    def build(self, dataset: Dataset) -> models.Model:
        if dataset.train.task != "tokens":
            raise ValueError("model=char_rnn needs tokens, such as those of data=text.")
        symbols = dataset.classes
        return models.GRU(self.width, symbols, self.layers, pool=None, vocabulary=symbols)


@dataclass
class NeuralODEConfig:
    name: ClassVar[str] = "neural_ode"
    depth: int = 16
    width: int = 16
    t_final: float = 5.0
    method: str = "rk4"
    weights: str = "spline"
    knots: int = 6
    degree: int = 3

    def build(self, dataset: Dataset) -> models.Model:
        check_count("model.depth", self.depth)
        options = dict(vars(self))
        if self.weights != "spline":
            del options["knots"], options["degree"]
        dense = layers.Dense(options.pop("width"), "tanh")
        flow = models.NeuralODE(dense, options.pop("depth"), **options)
        return models.Sequential(dense, flow, layers.Classifier(dataset.classes))


@dataclass
class FlaxConfig:
    name: ClassVar[str] = "flax"
    depth: int = 32
    width: int = 16
    t_final: float = 2.0
    dropout: float = 0.05

    def build(self, dataset: Dataset) -> models.Model:
        from lpjax.cli._config._schema._flax_block import MLP
        from lpjax.flax import LinenLayer

        if not 0 <= self.dropout < 1:
            raise ValueError(f"model.dropout must be at least 0 and below 1, got {self.dropout}.")
        stack = models.Stack(LinenLayer(MLP(self.dropout)), self.depth, self.t_final)
        return models.Sequential(layers.Dense(self.width), stack, layers.Dense(dataset.classes))


OPTIONS = (
    DenseConfig,
    ConvConfig,
    ConvnetConfig,
    ResNetConfig,
    TransformerConfig,
    GRUConfig,
    CharRNNConfig,
    NeuralODEConfig,
    FlaxConfig,
)
