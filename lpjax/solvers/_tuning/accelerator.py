"""Rewrites a program for an accelerator, where every kernel costs a launch.

By default a GPU rounds the factors of a float32 product to 10 bits, and a TPU to 7. No iteration
converges below that noise. And a product of a vector, which a scan computes in full, would be
rounded once the steps of a block have made it a product of matrices.
"""

import functools
from collections.abc import Callable
from typing import Any

from jax import Array, lax
from jax.extend import core

from lpjax.solvers._tuning import small
from lpjax.solvers._tuning.rewrite import Kernel, rewritten

# A sum of this few terms is fused with its neighbours, which a call to the library is not.
_MOST_TERMS = 8


def with_accelerator_kernels(
    function: Callable[..., list[Array]], *arguments: Array
) -> list[Array]:
    return rewritten(_fused_kernel, function, *arguments)


def in_full_precision(function: Callable[..., list[Array]], *arguments: Array) -> list[Array]:
    """`function(*arguments)`. Products that name a precision keep it."""
    return rewritten(_precise_kernel, function, *arguments)


def _fused_kernel(equation: core.JaxprEqn) -> Kernel | None:
    if 0 < small.product_size(equation)[0] <= _MOST_TERMS:
        return small.multiply_and_add
    return small.system_kernel(equation)


def _precise_kernel(equation: core.JaxprEqn) -> Kernel | None:
    is_product = equation.primitive in (lax.dot_general_p, lax.conv_general_dilated_p)
    if not is_product or equation.params["precision"] is not None:
        return None
    factor: Any = equation.invars[0].aval
    is_rounded = factor.dtype.name in ("float32", "complex64")
    return functools.partial(_precisely, equation.primitive) if is_rounded else None


def _precisely(product: core.Primitive, params: dict[str, Any], *factors: Array) -> Array:
    return product.bind(*factors, **params | {"precision": (lax.Precision.HIGHEST,) * 2})
