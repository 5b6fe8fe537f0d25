"""One way to handle whatever a network is made of: functions, layers and whole models."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from lpjax import layers
from lpjax.layers.internal import Sliding
from lpjax.models._model import Model

_BATCH = 7  # Any size serves to infer shapes; an unusual one shows a function that drops the axis.
# Alone, these would ignore `train` or lack their settings.
_LAYER_FOR = {
    id(layers.batch_norm): "BatchNorm()",
    id(layers.dropout): "Dropout(keep=...)",
    id(layers.noisy_relu): "NoisyRelu()",
    id(layers.max_pool): "MaxPool(size, stride)",
    id(layers.avg_pool): "AvgPool(size, stride)",
}


def is_function(part: Any) -> bool:
    return not hasattr(part, "init")


def is_step(part: Any) -> bool:
    return hasattr(part, "init") and hasattr(part, "apply") and not hasattr(part, "output_shape")


def check_part(part: Any, nested: bool = True) -> None:
    """Raise unless `part` is a function, a step, a layer or a model."""
    if isinstance(part, type):
        raise ValueError(f"got the class {part.__name__}; make an instance, {part.__name__}(...)")
    runs = hasattr(part, "apply") or (hasattr(part, "run") and hasattr(part, "output_shape"))
    if not (callable(part) if is_function(part) else runs):
        raise ValueError(f"expected a layer, a model or a function of arrays, got {part!r}")
    if id(part) in _LAYER_FOR:
        raise ValueError(f"in a network, use the layer {_LAYER_FOR[id(part)]}, not this function")
    if is_step(part) and not _accepts(part.apply, 3):
        raise ValueError(
            "a layer needs the method output_shape(input_shape); without it, this must be a step, "
            "with apply(params, u, dt)"
        )
    if nested and getattr(part, "costs", None):
        raise ValueError("a graph with costs cannot be nested, because they would not be counted")


def _accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # It has no signature to go by.
    return True


def kind(part: Any) -> str:
    """Return the name of a function, or that of a layer's class."""
    while isinstance(part, functools.partial):
        part = part.func
    return str(getattr(part, "__name__", type(part).__name__)).strip("<>")


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Make any error from the body say that it arose at `place`."""
    try:
        yield
    except KeyError as error:
        raise ValueError(
            f"{place}: no entry {error}; are the weights from init, and the state from init_state?"
        ) from error
    except Exception as error:
        if type(error) in (ValueError, TypeError):  # JAX reports unequal shapes as either.
            raise ValueError(f"{place}: {error}") from error
        error.add_note(f"in {place}")
        raise


def call(function: Callable[..., Any], x: Any) -> Any:
    """Give several inputs one by one, except to a function that needs just one argument."""
    return function(*x) if isinstance(x, tuple) and not _takes_one(function) else function(x)


def _takes_one(function: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return False
    needed = [p for p in parameters if p.kind <= p.VAR_POSITIONAL and p.default is p.empty]
    return len(needed) == 1 and needed[0].kind != needed[0].VAR_POSITIONAL


def batch_of(shape: Any, dtype: DTypeLike = jnp.float32) -> Any:
    """Return an abstract batch of examples of `shape`, or a tuple of batches for several shapes."""
    if not isinstance(shape, tuple | list):
        raise ValueError(f"a shape is a tuple without the batch axis, such as (8,); got {shape!r}")
    if all(isinstance(length, Integral) for length in shape):
        return jax.ShapeDtypeStruct((_BATCH, *map(int, shape)), dtype)
    return tuple(batch_of(one, dtype) for one in shape)


def shape_of(batch: Any) -> Any:
    """Return the shape of one example."""
    return jax.tree.map(lambda x: tuple(x.shape[1:]), batch)


def infer(part: Any, batch: Any) -> Any:
    """Return the abstract output of `part` for an abstract `batch`."""
    if not is_function(part):
        return batch_of(part.output_shape(shape_of(batch)))
    result = jax.eval_shape(lambda x: run(part, {}, {}, x)[0], batch)
    arrays = result if isinstance(result, tuple) else (result,)
    if not all(getattr(y, "shape", ())[:1] == (_BATCH,) for y in arrays):
        raise ValueError(
            "a function must return an array, or a tuple of them, with the batch on axis 0, but "
            f"for a batch of {_BATCH} it gave {jax.tree.map(lambda y: y.shape, result)}"
        )
    return result


def init(part: Any, key: Array, shape: Any, dtype: DTypeLike) -> Any:
    return {} if is_function(part) else part.init(key, shape, dtype)


def init_state(part: Any, shape: Any, dtype: DTypeLike) -> Any:
    return part.init_state(shape, dtype) if hasattr(part, "init_state") else {}


def reset_state(part: Any, state: Any) -> Any:
    return part.reset_state(state) if hasattr(part, "reset_state") else state


def run(
    part: Any,
    params: Any,
    state: Any,
    x: Any,
    *,
    train: bool = False,
    key: Array | None = None,
    **solving: Any,
) -> tuple[Any, Any]:
    """Run any part as a model. Only real models are told about solvers."""
    if is_function(part):
        y = call(part, x)
        return tuple(y) if isinstance(y, list) else y, state
    if isinstance(part, Model):
        return part.run(params, state, x, train=train, key=key, **solving)
    if hasattr(part, "run"):
        y, state = part.run(params, state, x, train=train, key=key)
    else:
        y = part.apply(params, x)
    if isinstance(part, Sliding):
        part._check_kernels(params)
    found, promised = shape_of(y), shape_of(batch_of(part.output_shape(shape_of(x))))
    if found != promised:
        raise ValueError(
            f"it gave examples of shape {found}, but its output_shape is {promised}; "
            "are the weights those of another layer?"
        )
    return y, state


def trainable(part: Any, params: Any) -> Any:
    """Return `params` with True for each leaf that is not frozen."""
    if hasattr(part, "trainable"):
        return part.trainable(params)
    return jax.tree.map(lambda _: True, params)


def fold(key: Array | None, index: Any) -> Array | None:
    return None if key is None else jax.random.fold_in(key, index)


def without_empty(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: tree for name, tree in entries.items() if jax.tree.leaves(tree)}


def check_entries(name: str, tree: Any, known: Any) -> None:
    """Raise unless `tree` is a dictionary with no arrays that would be passed over."""
    if not isinstance(tree, dict):
        raise ValueError(f"{name} must be a dictionary, got {type(tree).__name__}")
    if unknown := [entry for entry in without_empty(tree) if entry not in known]:
        raise ValueError(
            f"{name} has the entry {unknown[0]!r}, but this network has only {', '.join(known)}"
        )


def check_depth(name: str, tree: Any, depth: int) -> None:
    """Raise unless every leaf of `tree` has `depth` slices."""
    for path, leaf in jax.tree.leaves_with_path(tree):
        if jnp.shape(leaf)[:1] != (depth,):
            raise ValueError(
                f"{name}{jax.tree_util.keystr(path)} has shape {jnp.shape(leaf)}, "
                f"but a network of depth {depth} needs that many slices on axis 0"
            )
