"""The options of `model`. Each builds a network that suits a `Dataset`."""

from dataclasses import dataclass
from typing import ClassVar

from lpjax import layers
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


OPTIONS = (DenseConfig, ConvConfig)
