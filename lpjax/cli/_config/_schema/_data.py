"""The options of `data`. Each builds a `Dataset`."""

from dataclasses import dataclass
from typing import Any, ClassVar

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
class TableConfig:
    name: ClassVar[str] = "table"
    path: str | None = None
    # Each of these four is a name, a position from 0, or a list of them.
    label: Any = None
    columns: Any = None
    ignore: Any = None
    categories: Any = None
    task: str | None = None
    validation_share: float = 0.2
    seed: int = 0
    standardize: bool = True
    match_case: bool = False
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    day_first: bool | None = None

    def build(self) -> data.Dataset:
        if self.path is None or self.label is None:
            raise ValueError(
                "data=table needs data.path=FILE and data.label=COLUMN, which is a name or a "
                "position from 0; -1 is the last."
            )
        options: dict[str, Any] = vars(self) | {"decimal": self.mark()}
        return data.table(**{key: value for key, value in options.items() if value is not None})

    def mark(self) -> str | None:
        """`decimal` as a sign. It has names, since Hydra would take a bare comma for a sweep."""
        return {"comma": ",", "point": "."}.get(self.decimal or "", self.decimal)


@dataclass
class ArraysConfig:
    name: ClassVar[str] = "arrays"
    path: str | None = None
    task: str | None = None
    validation_share: float = 0.1
    labels_path: str | None = None
    label: str | None = None
    seed: int = 0
    standardize: bool | None = None
    match_case: bool = False

    def build(self) -> data.Dataset:
        if self.path is None:
            raise ValueError(
                "data=arrays needs data.path=FOLDER, with inputs.npy and labels.npy, or the path "
                "of a .npz, .npy or IDX file."
            )
        return data.arrays(**vars(self))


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


OPTIONS = (
    PeaksConfig,
    FashionMNISTConfig,
    IndianPinesConfig,
    TableConfig,
    ArraysConfig,
    TextConfig,
    UCRConfig,
)
