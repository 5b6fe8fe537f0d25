"""Finding out which variables a block writes."""

from typing import Any

import jax
import jax.numpy as jnp

from lpjax.flax._blocks import Block, Variables

# `remat` and `jit` hand back every variable as a new array, even those that they only read.
_CALLS = ("checkpoint", "remat2", "jit")


def find_writes(block: Block, layers: Variables, shared: Variables, u: Any) -> list[str]:
    """Trace `block` once, and name the variables that it changes or makes."""
    layer = jax.tree.map(lambda x: jax.ShapeDtypeStruct(jnp.shape(x)[1:], x.dtype), layers)
    arguments = layer | shared, u
    program, shapes = jax.make_jaxpr(lambda *xs: block(*xs)[1], return_shape=True)(*arguments)
    jaxpr = program.jaxpr
    before, _ = jax.tree.unflatten(jax.tree.structure(arguments), map(id, jaxpr.invars))
    origins = [id(_origin(jaxpr, x)) for x in jaxpr.outvars]
    after = jax.tree.unflatten(jax.tree.structure(shapes), origins)
    return [
        name
        for name, tree in after.items()
        if jax.tree.leaves(tree) != jax.tree.leaves(before.get(name))
    ]


def _origin(jaxpr: Any, value: Any) -> Any:
    """Follow `value` back through the calls that only pass it on."""
    for call in reversed(jaxpr.eqns):
        if call.primitive.name not in _CALLS:
            continue
        body = getattr(call.params["jaxpr"], "jaxpr", call.params["jaxpr"])
        for outer, inner in zip(call.outvars, body.outvars, strict=True):
            if outer is value:
                passed = dict(zip(map(id, body.invars), call.invars, strict=True))
                value = passed.get(id(_origin(body, inner)), value)
                break
    return value
