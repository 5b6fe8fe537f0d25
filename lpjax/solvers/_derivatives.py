"""Clear refusals of the derivatives that a solve does not have."""

from typing import Any, NoReturn

import jax
from jax import Array
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from lpjax.solvers._state import PyTree, is_continuous


def _refuse_forward_mode(*_: Any, **__: Any) -> NoReturn:
    raise TypeError(
        "lpjax.solve has no forward-mode derivative (jax.jvp, jax.jacfwd, jax.linearize). Use "
        "reverse mode (jax.grad, jax.vjp, jax.jacrev), or lax.scan where you need forward mode."
    )


def _batch_tangent(operands: Any, axes: Any) -> tuple[Array, int]:
    # Many tangents at one point is jacfwd, which would meet JAX's own error before it is lowered.
    if axes[0] is None:
        _refuse_forward_mode()
    return _tangent.bind(*operands), axes[1]


# Reverse mode transposes this tangent away. Only forward mode gets as far as running it.
_tangent = core.Primitive("lpjax_reverse_mode_only")
_tangent.def_impl(_refuse_forward_mode)
_tangent.def_abstract_eval(lambda _, tangent: tangent)
mlir.register_lowering(_tangent, _refuse_forward_mode)
ad.primitive_transposes[_tangent] = lambda cotangent, *_: [None, cotangent]
batching.primitive_batchers[_tangent] = _batch_tangent


@jax.custom_jvp
def _reverse_mode_only(x: Array) -> Array:
    return x


_reverse_mode_only.defjvp(
    lambda primals, tangents: (primals[0], _tangent.bind(*primals, *tangents))
)


def refuse_forward_mode(tree: PyTree) -> PyTree:
    """The identity, which replaces JAX's error about custom VJPs by one with a way out."""
    return jax.tree.map(lambda x: _reverse_mode_only(x) if is_continuous(x) else x, tree)


@jax.custom_jvp
def refuse_second_derivatives(iterate: PyTree) -> PyTree:
    """The identity. A derivative taken through the cycles would have no residual to check it."""
    return iterate


@refuse_second_derivatives.defjvp
def _(primals: Any, tangents: Any) -> NoReturn:
    raise TypeError(
        "MGRIT has first derivatives only. Use solver=lpjax.Serial() for Hessians and other "
        "derivatives of a gradient."
    )
