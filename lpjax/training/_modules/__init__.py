"""Flax and Equinox modules as models. A library is imported only if the caller has done so."""

import sys
from typing import Any


def as_model(model: Any) -> Any:
    """`model` itself if it is one of lpjax's kind, or else the module in that form."""

    def is_module_of(library: str) -> bool:
        return library in sys.modules and isinstance(model, sys.modules[library].Module)

    if is_module_of("flax.linen"):
        from lpjax.training._modules._linen import Linen

        return Linen(model)
    if is_module_of("flax.nnx"):
        from lpjax.training._modules._nnx import Nnx

        return Nnx.of(model)
    if is_module_of("equinox"):
        from lpjax.training._modules._equinox import Equinox

        return Equinox.of(model)
    if isinstance(model, type):
        raise TypeError(f"model is the class {model.__name__}. Make one: {model.__name__}(...).")
    if not (hasattr(model, "apply") or hasattr(model, "run")):
        raise TypeError(
            "model must be a Flax module, an Equinox module or a lpjax.models.Model, not "
            f"{type(model).__name__}."
        )
    return model
