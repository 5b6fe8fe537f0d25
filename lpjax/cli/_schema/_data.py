"""The options of `data`. Each builds a `Dataset`."""

from dataclasses import dataclass
from typing import ClassVar

from lpjax import data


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
class ArraysConfig:
    name: ClassVar[str] = "arrays"
    path: str | None = None
    task: str = "classes"
    validation_share: float = 0.1

    def build(self) -> data.Dataset:
        if self.path is None:
            raise ValueError("data=arrays needs data.path=FOLDER, with inputs.npy and labels.npy.")
        return data.arrays(self.path, self.task, self.validation_share)


@dataclass
class TextConfig:
    name: ClassVar[str] = "text"
    path: str | None = None
    context: int = 32
    validation_share: float = 0.1

    def build(self) -> data.Dataset:
        return data.text(self.path, self.context, self.validation_share)


@dataclass
class UCRConfig:
    name: ClassVar[str] = "ucr"
    series: str = "OSULeaf"
    path: str | None = None

    def build(self) -> data.Dataset:
        return data.ucr(self.series, self.path)


OPTIONS = (PeaksConfig, FashionMNISTConfig, IndianPinesConfig, ArraysConfig, TextConfig, UCRConfig)
