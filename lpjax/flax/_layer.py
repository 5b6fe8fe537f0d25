"""A linen module as a layer of lpjax's own networks."""

import dataclasses
import inspect
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jax import Array
from jax.typing import DTypeLike

# The usual names of the switch between training and evaluation, with its value in training.
_SWITCHES = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


# Compared by identity, because a module that holds a list cannot be hashed.
@dataclasses.dataclass(frozen=True, eq=False)
class LinenLayer:
    """Makes `module` a `layers.StatefulLayer`, for `models.Stack`, `Sequential` and training.

    The weights are the collection "params", and the state holds the other collections. A field or
    an argument named `train`, `training`, `is_training`, `deterministic` or `use_running_average`
    is set for each run. The module may return `y` or `(y, None)`. Nothing in it may be named
    "layers", which marks the weights of a stack.

    Args:
        module: it is called with the batch, or with each of several inputs.
        input_dtype: the type of its input, if that is not the weights', as for `nn.Embed`.
    """

    module: nn.Module
    _: dataclasses.KW_ONLY
    input_dtype: DTypeLike | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module) or not callable(self.module):
            raise TypeError(
                f"module must be an instance of a flax.linen.Module with a __call__, such as "
                f"nn.Dense(8), not {self.module!r}."
            )

    def init(self, key: Array, input_shape: Any, dtype: DTypeLike = jnp.float32) -> Any:
        """Draw fresh weights for examples of `input_shape`."""
        return jax.jit(lambda key: self._init(key, input_shape, dtype)[1].get("params", {}))(key)

    def init_state(self, input_shape: Any, dtype: DTypeLike = jnp.float32) -> dict[str, Any]:
        """Return the first values of the other collections, such as "batch_stats"."""
        variables = jax.jit(lambda: self._init(jax.random.key(0), input_shape, dtype)[1])()
        return {name: tree for name, tree in variables.items() if name != "params"}

    def output_shape(self, input_shape: Any) -> Any:
        """Return the shape of one output."""
        y = jax.eval_shape(lambda: self._init(jax.random.key(0), input_shape, jnp.float32)[0])
        return jax.tree.map(lambda x: x.shape[1:], y)

    def run(
        self, params: Any, state: Any, x: Any, *, train: bool = False, key: Array | None = None
    ) -> tuple[Any, Any]:
        """Map the batch `x`, and return the next state too. Only training changes it."""
        module, args, kwargs = self._call(x, train)
        # Streams of other names fall back on "params".
        rngs = None if key is None else {"dropout": key, "params": jax.random.fold_in(key, 1)}
        variables, mutable = {"params": params, **state}, [*state] if train else []
        y, new = module.apply(variables, *args, rngs=rngs, mutable=mutable, **kwargs)
        for name, tree in new.items():
            structure: Any = jax.tree.structure(tree)
            if structure != jax.tree.structure(state[name]):
                raise ValueError(
                    f"{type(module).__name__} adds to the collection {name!r} on every run, as "
                    "sow does, but a layer's state must keep its structure."
                )
        kept = jax.tree.map(lambda a, b: jnp.asarray(b, a.dtype), state, {**state, **new})
        return _first(y), kept

    def _init(self, key: Array, input_shape: Any, dtype: DTypeLike) -> tuple[Any, Any]:
        def zeros(shape: Any) -> Array:
            return jnp.zeros((1, *shape), dtype if self.input_dtype is None else self.input_dtype)

        def cast(x: Array) -> Array:
            return jnp.asarray(x, dtype) if jnp.issubdtype(jnp.result_type(x), jnp.floating) else x

        several = bool(input_shape) and isinstance(input_shape[0], tuple | list)
        x = tuple(map(zeros, input_shape)) if several else zeros(input_shape)
        module, args, kwargs = self._call(x, train=False)
        y, variables = module.init_with_output(key, *args, **kwargs)
        for path in traverse_util.flatten_dict(variables):
            if "layers" in path:
                raise ValueError(
                    f"{type(module).__name__} has the variable {'/'.join(path)}, but in lpjax's "
                    "networks the name 'layers' marks a depth on axis 0. Choose another name."
                )
        return _first(y), jax.tree.map(cast, nn.unbox(variables))

    def _call(self, x: Any, train: bool) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """The module and its arguments, switched to training or evaluation."""
        module: Any = self.module
        signature = inspect.signature(module.__call__)
        switches = {name: train == value for name, value in _SWITCHES.items()}
        passed = {name: on for name, on in switches.items() if name in signature.parameters}
        fields = switches.keys() & {field.name for field in dataclasses.fields(module)}
        # Flax refuses a switch that is set both as a field and as an argument.
        module = module.clone(**{k: None if k in passed else switches[k] for k in fields})
        try:
            call = signature.bind(*(x if isinstance(x, tuple) else (x,)), **passed)
        except TypeError as error:
            raise TypeError(
                f"{type(module).__name__} must take only its inputs and one of "
                f"{', '.join(_SWITCHES)}: {error}. Give its other arguments defaults."
            ) from None
        call.apply_defaults()  # `nn.remat` knows static arguments only by their position
        return module, call.args, call.kwargs


def _first(y: Any) -> Any:
    return y[0] if isinstance(y, tuple) and len(y) == 2 and y[1] is None else y
