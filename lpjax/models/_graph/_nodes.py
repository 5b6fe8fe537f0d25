"""What a graph is declared with."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, Device, lax

from lpjax._checks import check_choice, check_flags
from lpjax.models import _parts


@dataclass(frozen=True)
class Input:
    """Names one array of the batch. `integer` says that it holds labels or tokens."""

    name: str
    _: KW_ONLY
    integer: bool = False

    def __post_init__(self) -> None:
        _check_name(self.name)
        check_flags(integer=self.integer)


@dataclass(frozen=True)
class Cost:
    """A term of a graph's objective: `coeff` times the mean of what `function` returns.

    `function` gives one loss per example, with the batch on axis 0. The losses of `lpjax.layers`
    send no gradient to their targets, even where a node computes those.
    `metrics` maps names to more functions of the same inputs, whose means are only reported.
    With `coeff=0` the loss is reported too, but sends no gradient.
    """

    function: Callable[..., Array]
    coeff: float = 1.0
    metrics: Mapping[str, Callable[..., Array]] | tuple[tuple[str, Callable[..., Array]], ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.coeff, Real) or not math.isfinite(self.coeff):
            raise ValueError(f"coeff must be a finite number, got {self.coeff!r}")
        try:
            metrics = dict(self.metrics)
        except (TypeError, ValueError):
            raise ValueError(f"metrics must map names to functions, got {self.metrics!r}") from None
        if "loss" in metrics:
            raise ValueError("a metric cannot be named 'loss', which is the cost's own value")
        for name, function in {"function": self.function, **metrics}.items():
            if not callable(function):
                raise ValueError(f"a cost's {name} must be a function of arrays, got {function!r}")
        object.__setattr__(self, "metrics", tuple(metrics.items()))


def report(cost: Cost, x: Any) -> dict[str, Array]:
    """Return the mean loss, unweighted, and the mean of each metric."""
    constant = lax.stop_gradient(x)
    values = {"loss": _parts.call(cost.function, x if cost.coeff else constant)}
    if (shape := jnp.shape(values["loss"]))[:1] != jnp.shape(jax.tree.leaves(x)[0])[:1]:
        raise ValueError(
            f"a cost must give one loss per example, with the batch on axis 0, but gave shape "
            f"{shape}; for a penalty on weights, use the model's `penalty`"
        )
    values |= {name: _parts.call(metric, constant) for name, metric in dict(cost.metrics).items()}
    return {name: jnp.mean(value) for name, value in values.items()}


@dataclass(frozen=True)
class Node:
    """A layer, a model, a function of arrays or a `Cost`, with its name and place in a graph.

    A layer gets several inputs as a tuple. A function gets them as separate arguments, unless it
    takes exactly one, as `jnp.concatenate` does. The names "layers", "spline", "shared" and "field"
    are reserved, because they mark the weights of stacks and ODEs.

    Layers that share weights need equal shapes and `connections`, and a `TreeDense` cannot share.
    The weights are stored once, and the gradients of all their uses add up.

    Set `device` on the outermost graph. Under `jit`, or in a stack's block, the graph warns and
    computes the same numbers on one device. An output is sent once to each device that reads it.
    `quantize` imitates the rounding of a narrow link, but saves no bandwidth, and readers on the
    same device see exact values. In a stack's block, MGRIT's residual cannot fall below that
    rounding.

    Args:
        name: the key of its weights and state.
        layer: what it computes.
        inputs: the name of an earlier node or input, or several; by default the one just before,
            unless that is one of several `Input`s.
        share: use the weights "w" of the named layer, which is of the same type and comes no
            later. "name[i]" means those of that layer's input `i`. With several inputs, give one
            source or None for each. Biases are never shared.
        frozen: its weights get no gradient and no penalty. Its statistics still follow training.
            It can share only the weights of frozen layers.
        device: where it runs outside `jit`; by default where its first input does.
        quantize: the `forward` and `backward` of `layers.quantize_transfer`, for its output on
            the way to another device.
    """

    name: str
    layer: Any
    inputs: str | tuple[str, ...] = ()
    _: KW_ONLY
    share: str | tuple[str | None, ...] | None = None
    frozen: bool = False
    device: Any = None
    quantize: tuple[str, str] = ("none", "none")

    def __post_init__(self) -> None:
        _check_name(self.name)
        if self.name in ("shared", "field"):
            raise ValueError(
                f"no node can be named {self.name!r}: that key marks weights that serve every "
                "depth, so a stack below it would be neither refined nor split over devices"
            )
        with self._naming():
            if not isinstance(self.layer, Cost):
                _parts.check_part(self.layer)
            if _parts.is_step(self.layer):
                raise ValueError("it has no output_shape; a residual step belongs in a Stack")
            check_flags(frozen=self.frozen)
            if self.device is not None and not isinstance(self.device, Device):
                raise ValueError(f"device must be one of jax.devices(), got {self.device!r}")
            if not isinstance(self.quantize, tuple | list) or len(self.quantize) != 2:
                raise ValueError(f"quantize must be (forward, backward), got {self.quantize!r}")
            for precision in self.quantize:
                check_choice("precision", precision, ("none", "half"))
            inputs = as_names("inputs", self.inputs)
        object.__setattr__(self, "inputs", inputs)
        object.__setattr__(self, "quantize", tuple(self.quantize))
        if isinstance(self.share, list):
            object.__setattr__(self, "share", tuple(self.share))

    def _naming(self) -> Any:
        return _parts.naming(f"layer {self.name!r} ({_parts.kind(self.layer)})")


def as_names(argument: str, names: Any) -> tuple[str, ...]:
    if isinstance(names, str):
        return (names,)
    if not isinstance(names, tuple | list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{argument} must be a name or a tuple of names, got {names!r}")
    return tuple(names)


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name or "[" in name:
        raise ValueError(f"a node's first argument is its name, a string without '['; got {name!r}")
    if name in ("layers", "spline"):
        raise ValueError(f"no node can be named {name!r}: that key marks weights with a depth axis")
