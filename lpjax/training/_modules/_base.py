"""What the modules of all libraries have in common."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax import layers


@dataclasses.dataclass(frozen=True, eq=False)
class Module:
    """Like a `models.Model`, but its solves get their solver from the host, not from `run`.

    Attributes:
        structure: All of the module but its weights and statistics.
        params, state: Those that it came with. Equality ignores them, so `jit` does too.
    """

    structure: Any
    params: Any = None
    state: Any = None

    def __hash__(self) -> int:
        return hash(type(self))

    def __eq__(self, other: Any) -> bool:
        return type(self) is type(other) and self._is_like(other.structure)

    def init(self, key: Array, example: Any, dtype: DTypeLike = jnp.float32) -> Any:
        return self.params

    def init_state(self, example: Any, dtype: DTypeLike = jnp.float32, key: Any = None) -> Any:
        return self.state

    def run(
        self, params: Any, state: Any, x: Any, *, train: bool = False, key: Any = None, **_: Any
    ) -> tuple[Any, Any]:
        return self._run(params, state, x, train, key)

    def penalty(self, params: Any, *, tikhonov: ArrayLike = 0.0, **_: Any) -> ArrayLike:
        return tikhonov and tikhonov * layers.tikhonov(params)

    def expected(self, params: Any, example: Any) -> Any:
        """The weights that a module which would silently ignore some should have; else `params`."""
        return params

    def _is_like(self, structure: Any) -> bool:
        return self.structure is structure

    def _run(self, params: Any, state: Any, x: Any, train: bool, key: Any) -> tuple[Any, Any]:
        raise NotImplementedError


def weightless(model: Any) -> Any:
    """`model` for a key in JAX's caches, which would keep its first weights alive."""
    return type(model)(model.structure) if isinstance(model, Module) else model


def zero_batch(example: Any) -> Any:
    """A batch of one."""
    return jax.tree.map(lambda x: jnp.zeros((1, *x.shape), x.dtype), example)


def arguments(
    function: Callable[..., Any], inputs: Any, **offered: Any
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A tuple or dictionary of inputs is spread over the arguments if it fits, or else is one.

    Of the `offered` keywords, `function` gets those that it names.
    """
    signature = inspect.signature(function)
    taken = {name: x for name, x in offered.items() if name in signature.parameters}
    calls: list[tuple[tuple[Any, ...], dict[str, Any]]] = [((inputs,), taken)]
    if isinstance(inputs, Mapping):
        calls.insert(0, ((), {**inputs, **taken}))
    elif type(inputs) is tuple:
        calls.insert(0, (inputs, taken))
    for args, kwargs in calls:
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            continue
        return args, kwargs
    raise TypeError(
        f"The model takes ({', '.join(signature.parameters)}), but the inputs of a batch are "
        f"{jax.tree.map(jnp.shape, inputs)}. Give a tuple or a dictionary with an entry for each "
        "argument that has no default."
    )
