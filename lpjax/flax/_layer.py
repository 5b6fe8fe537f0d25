"""A linen module as a layer of lpjax's own networks."""

import dataclasses
import inspect
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import errors, traverse_util
from jax import Array
from jax.typing import DTypeLike

from lpjax.flax._switches import SWITCHES, passing_switches, switched, values


# Compared by identity, because a module that holds a list cannot be hashed.
@dataclasses.dataclass(frozen=True, eq=False)
class LinenLayer:
    """Makes `module` a `layers.StatefulLayer`, for `models.Stack`, `Sequential` and training.

    The weights are the collection "params", and the state holds the other collections, in at least
    float32. A field or an argument named `train`, `training`, `is_training`, `deterministic` or
    `use_running_average` is set for each run, as are such fields of the modules in its fields, and
    such arguments that a call inside it leaves out. Evaluation draws no random numbers. The module
    may return `y` or `(y, None)`. Nothing in it may be named "layers", which marks the weights of a
    stack.

    A part that is made in `setup` or under `@nn.compact` keeps its fields, even at their defaults,
    so pass the switch on to it. A value that the module's own code gives to a part stays too. In a
    `Stack`, a block that adds its own residual needs `residual=False` and the coarse rule "sum".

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
        rngs = None
        if train and key is not None:
            # Streams of other names fall back on "params".
            rngs = {"dropout": key, "params": jax.random.fold_in(key, 1)}
        # `nn.jit` tells its traces apart by what is mutable, so that differs even with no state.
        variables, mutable = {"params": params, **state}, [*state, "in training"] if train else []
        try:
            with passing_switches(train):
                y, new = module.apply(variables, *args, rngs=rngs, mutable=mutable, **kwargs)
        except errors.InvalidRngError as error:
            if train:
                raise
            raise ValueError(
                f"{type(module).__name__} draws random numbers in evaluation. Give it a field or "
                f"an argument named one of {', '.join(SWITCHES)}, and pass that on to the part "
                "that draws."
            ) from error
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
        def cast(path: Any, x: Array) -> Array:
            # In half precision, a running mean stalls: its small steps are rounded away.
            wanted = dtype if path[0].key == "params" else jnp.promote_types(dtype, jnp.float32)
            return jnp.asarray(x, wanted) if jnp.issubdtype(jnp.result_type(x), jnp.floating) else x

        module, args, kwargs = self._call(self._zeros(input_shape, dtype), train=False)
        with passing_switches(train=False):
            y, variables = module.init_with_output(key, *args, **kwargs)
        self._check_names(variables)
        return _first(y), jax.tree.map_with_path(cast, nn.unbox(variables))

    def _zeros(self, input_shape: Any, dtype: DTypeLike) -> Any:
        def zeros(shape: Any) -> Array:
            return jnp.zeros((1, *shape), dtype if self.input_dtype is None else self.input_dtype)

        several = bool(input_shape) and isinstance(input_shape[0], tuple | list)
        return tuple(map(zeros, input_shape)) if several else zeros(input_shape)

    def _check_names(self, variables: Any) -> None:
        for path in traverse_util.flatten_dict(variables):
            if "layers" in path:
                raise ValueError(
                    f"{type(self.module).__name__} has the variable {'/'.join(path)}, but in "
                    "lpjax's networks the name 'layers' marks a depth on axis 0. Choose another "
                    "name."
                )

    def _call(self, x: Any, train: bool) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """The module and its arguments, switched to training or evaluation."""
        module: Any = switched(self.module, train)
        signature = inspect.signature(module.__call__)
        passed = {name: on for name, on in values(train).items() if name in signature.parameters}
        # Flax refuses a switch that is set both as a field and as an argument. Where the argument
        # can be left at None the field is set, since `nn.remat` and `nn.jit` trace arguments.
        fields = {
            name: passed.pop(name) if signature.parameters[name].default is None else None
            for name in passed.keys() & {f.name for f in dataclasses.fields(module)}
        }
        module = module.clone(**fields)
        args, kwargs = self._arguments(module, x, passed)
        try:
            call = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(
                f"{type(module).__name__} must take only its inputs and one of "
                f"{', '.join(SWITCHES)}: {error}. Give its other arguments defaults."
            ) from None
        call.apply_defaults()  # `nn.remat` knows static arguments only by their position
        return module, call.args, call.kwargs

    def _arguments(self, module: Any, x: Any, switches: dict[str, bool]) -> Any:
        return x if isinstance(x, tuple) else (x,), switches


def _first(y: Any) -> Any:
    return y[0] if isinstance(y, tuple) and len(y) == 2 and y[1] is None else y
