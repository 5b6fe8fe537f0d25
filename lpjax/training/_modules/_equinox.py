"""An Equinox module, which acts on one example. Its weights are its floating-point arrays."""

import inspect
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from lpjax.training._modules._base import Module, arguments


class Equinox(Module):
    @classmethod
    def of(cls, module: eqx.Module) -> Self:
        indices = _parts(module, eqx.nn.StateIndex)
        state: Any = None if indices else {}
        if jax.tree.leaves(eqx.filter(indices, eqx.is_array)):  # It still holds its first state.
            module, state = eqx.nn.make_with_state(lambda whole: whole)(module)
        params, structure = eqx.partition(module, eqx.is_inexact_array)
        return cls(structure, params, state)

    def init_state(self, example: Any, dtype: DTypeLike = jnp.float32) -> Any:
        if self.state is None:
            raise ValueError(
                "This module has statistics, so pass the state that eqx.nn.make_with_state "
                "returned with it as state=."
            )
        return self.state

    def _is_like(self, structure: Any) -> bool:
        return self.structure is structure or bool(eqx.tree_equal(self.structure, structure))

    def _run(self, params: Any, state: Any, x: Any, train: bool, key: Any) -> tuple[Any, Any]:
        module = eqx.nn.inference_mode(eqx.combine(params, self.structure), not train)
        is_stateful = isinstance(state, eqx.nn.State)
        if is_stateful and "state" not in inspect.signature(module.__call__).parameters:
            raise TypeError("A module with statistics must take them as an argument named state.")

        def one(x: Any, key: jax.Array) -> tuple[Any, Any]:
            # A state can be used only once, so the call gets a copy.
            own = {"state": jax.tree.map(lambda x: x, state)} if is_stateful else {}
            args, kwargs = arguments(module.__call__, x, key=key, inference=not train, **own)
            result = module(*args, **kwargs)
            return result if is_stateful else (result, state)

        size = jax.tree.leaves(x)[0].shape[0]
        keys = jax.random.split(jax.random.key(0) if key is None else key, (size,))
        axis = next((norm.axis_name for norm in _parts(module, eqx.nn.BatchNorm)), "batch")
        outputs, after = jax.vmap(one, out_axes=(0, None), axis_name=axis)(x, keys)
        return outputs, after if train else state


def _parts(module: eqx.Module, kind: type) -> list[Any]:
    leaves = jax.tree.leaves(module, is_leaf=lambda x: isinstance(x, kind))
    return [x for x in leaves if isinstance(x, kind)]
