"""An nnx module. Its weights are its `Param`s, and its state the rest, random streams included."""

from typing import Any, Self

from flax import nnx

from lpjax.flax.internal import switch_values
from lpjax.training._modules._base import Module, arguments

_KEPT = nnx.Not(nnx.Any(nnx.Param, nnx.Intermediate))


class Nnx(Module):
    @classmethod
    def of(cls, module: nnx.Module) -> Self:
        module = nnx.clone(module)
        nnx.pop(module, nnx.Intermediate)
        return cls(*nnx.split(module, nnx.Param, ...))

    def _is_like(self, structure: Any) -> bool:
        return bool(self.structure == structure)

    def _run(self, params: Any, state: Any, x: Any, train: bool, key: Any) -> tuple[Any, Any]:
        module = nnx.merge(self.structure, params, state, copy=True)
        module.train() if train else module.eval()
        rngs = nnx.Rngs(0 if key is None else key)
        args, kwargs = arguments(module.__call__, x, rngs=rngs, **switch_values(train))
        return module(*args, **kwargs), nnx.state(module, _KEPT) if train else state
