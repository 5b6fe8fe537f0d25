"""What convolutional and locally connected layers share: windows, groups and their options."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import jax
from jax import Array

from lpjax._checks import check_count
from lpjax.layers._activations import Activation, activate, check_activation
from lpjax.layers._arguments import Pair, as_pair, image_lengths
from lpjax.layers._connections import Connections, Table, as_table, connect, table_for
from lpjax.layers._correlate import Window
from lpjax.layers._protocols import Shape
from lpjax.layers._weights import (
    Weighted,
    WeightInit,
    are_several,
    common_shape,
    inputs_of,
    shapes_of,
    sum_over_inputs,
)
from lpjax.layers.initialisers import Initialiser

Padding = Pair | Literal["same", "valid"]


def slide(
    product: Callable[[Window, Window, Array, Array], Array],
    rank: int,
    x: Any,
    w: Any,
    b: Any,
    stride: Pair,
    padding: Padding,
    groups: int,
    table: Any,
) -> Array:
    """Sum `product` over the inputs, whose weights have `rank` axes and end with a kernel's."""
    check_count("groups", groups)
    tables = table if are_several(w, rank) else [table]
    if table is not None and are_several(w, rank) and len(table) != len(w):
        raise ValueError(f"{len(w)} inputs need as many connection tables, got {len(table)}")

    def linear(i: int, x: Array, w: Array) -> Array:
        count = groups
        if table is not None and x.ndim == 4:
            rows = as_table(tables[i], x.shape[3])
            if groups not in (1, len(rows)):
                raise ValueError(f"the connection table has {len(rows)} rows, but groups={groups}")
            x, count = connect(x, rows), len(rows)
        if (
            x.ndim != 4
            or w.ndim != rank
            or x.shape[3] != count * w.shape[-2]
            or w.shape[-1] % count
        ):
            raise ValueError(
                "expected images (batch, height, width, in) and weights "
                f"({'rows, columns, ' * (rank > 4)}kh, kw, in / groups, out), with groups={count} "
                f"dividing out, got {x.shape} and {w.shape}"
            )
        return product(*_windows(x.shape[1:3], w.shape[-4:-2], stride, padding), x, w)

    return sum_over_inputs(linear, x, w, b, rank)


def _windows(image: Shape, size: Any, stride: Pair, padding: Padding) -> tuple[Window, Window]:
    settings = as_pair("size", size), as_pair("stride", stride), _as_paddings(padding)
    rows, columns = map(_window, (1, 2), image, *settings)
    return rows, columns


def _as_paddings(padding: Padding) -> tuple[Any, Any]:
    if isinstance(padding, str) and padding in ("same", "valid"):
        return padding, padding
    return as_pair("padding, unless 'same' or 'valid',", padding, 0)


def _window(axis: int, length: int, size: int, stride: int, padding: Any) -> Window:
    if padding == "same":
        total = (_ceil_divide(length, stride) - 1) * stride + size - length
        before = max(total, 0) // 2
    elif padding == "valid" and size <= length:
        total, before = -((length - size) % stride), 0
    elif padding != "valid" and size <= length + 2 * padding:
        total = _ceil_divide(length + 2 * padding - size, stride) * stride + size - length
        before = padding
    else:
        raise ValueError(
            f"a kernel of size {size} does not fit in {length} pixels with padding={padding}"
        )
    return Window(axis, size, stride, before, total - before)


def _ceil_divide(a: int, b: int) -> int:
    return -(-a // b)


@dataclass(frozen=True)
class Sliding(Weighted):
    """The options and geometry of a layer that slides a window over images.

    Attributes:
        size, stride, padding, groups: As for `conv`.
        connections: The channels that each group reads, if not its own block: a table (groups, per
            group), or a function (input channels, groups) -> table. It is not trained.
    """

    channels: int
    size: Pair = 3
    stride: Pair = 1
    activation: Activation = "identity"
    _: KW_ONLY
    padding: Padding = "same"
    groups: int = 1
    connections: Connections | None = None
    weight_init: WeightInit = None
    bias_init: Initialiser | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("channels", self.channels)
        check_count("groups", self.groups)
        if self.channels % self.groups:
            raise ValueError(f"groups={self.groups} must divide channels={self.channels}")
        pairs = {name: as_pair(name, getattr(self, name)) for name in ("size", "stride")}
        for name, (rows, columns) in (pairs | {"padding": _as_paddings(self.padding)}).items():
            object.__setattr__(self, name, rows if rows == columns else (rows, columns))
        check_activation(self.activation)
        if self.connections is not None and not callable(self.connections):
            object.__setattr__(self, "connections", as_table(self.connections))

    def output_shape(self, input_shape: Any) -> Shape:
        outputs = []
        for shape in shapes_of(input_shape):
            self._kernel_shape(shape)
            rows, columns = _windows(shape[:2], self.size, self.stride, self.padding)
            outputs.append((rows.positions(shape[0]), columns.positions(shape[1]), self.channels))
        return common_shape(outputs)

    def _table(self, channels: int) -> Table | None:
        if self.connections is None:
            return None
        return table_for(self.connections, channels, self.groups)

    def _kernel_shape(self, shape: Shape) -> Shape:
        image_lengths("a convolution", shape)
        table = self._table(shape[2])
        if table is None and shape[2] % self.groups:
            raise ValueError(f"groups={self.groups} must divide the input's {shape[2]} channels")
        per_group = shape[2] // self.groups if table is None else len(table[0])
        return (*as_pair("size", self.size), per_group, self.channels)

    def _check_kernels(self, params: Any) -> None:
        """With "same" padding, a kernel of another size would give a result of the right shape."""
        size = as_pair("size", self.size)
        for w in jax.tree.leaves(params["w"]):
            if w.shape[-4:-2] != size:
                raise ValueError(f"its size is {size}, but its weights have {w.shape[-4:-2]}")

    def _apply(self, product: Callable[..., Array], rank: int, params: Any, x: Any) -> Array:
        w, inputs = params["w"], inputs_of(x, params["w"], rank)
        tables: Any = None
        if self.connections is not None:
            tables = [self._table(images.shape[-1]) for images in inputs]
            tables = tables if are_several(w, rank) else tables[0]
        y = slide(product, rank, x, w, params["b"], self.stride, self.padding, self.groups, tables)
        return activate(self.activation, y)
