"""The explicit entry point: a gradient, with the diagnostics and warm starts of both passes."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lpjax.solvers._api import display
from lpjax.solvers._api.probing import Probes
from lpjax.solvers._api.solution import Solution
from lpjax.solvers._programs import jaxprs
from lpjax.solvers._trees import Leaves, PyTree, pick, put


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Gradient:
    """The result of `value_and_grad`. It is a pytree.

    Attributes:
        value: the loss.
        aux: the loss function's second result with `has_aux`, else None.
        grad: the gradient of the loss.
        forward: the `Solution` of each solve, in the order of the calls.
        adjoint: the same for their backward passes. Each `final` is the gradient at `u0`.
    """

    value: Array
    aux: Any
    grad: PyTree
    forward: tuple[Solution, ...]
    adjoint: tuple[Solution, ...]

    def __repr__(self) -> str:
        return display.gradient_text(self)

    def _repr_html_(self) -> str:
        return display.gradient_html(self)


def value_and_grad(loss: Callable[..., Any], has_aux: bool = False) -> Callable[..., Gradient]:
    """Like `jax.value_and_grad`, but it also reports on every solve, forward and backward.

    `loss(params, *args, solve)` is given a stand-in for `lpjax.solve`, and one for `lpjax.scan` if
    it has an argument named `scan`. It must call them directly, not from inside another `jit`,
    `vmap` or loop. The function returned takes `loss`'s other arguments and `guess`, an earlier
    `Gradient` to start both passes of every solve from. A guess that the loss itself gives to
    `solve` comes first.

    If `params` holds an Equinox module or a leaf that is not a number, its float arrays are
    differentiated, and the gradient of every other leaf is None.
    """
    signature = inspect.signature(loss)
    try:
        signature.bind_partial(solve=None)
        names = ["solve"]
    except TypeError:
        names = []
    own_scan = signature.parameters.get("scan")
    if not (names or own_scan):
        raise TypeError(
            "loss needs a keyword argument named solve or scan, to call in place of lpjax.solve "
            "or lpjax.scan: def loss(params, ..., solve)."
        )

    def evaluate(
        params: PyTree, *args: Any, guess: Gradient | None = None, **kwargs: Any
    ) -> Gradient:
        if not isinstance(guess, Gradient | None):
            raise TypeError(f"guess must be an earlier Gradient, not {type(guess).__name__}.")
        # An argument named `scan` may also be the caller's own.
        is_given = "scan" in signature.bind_partial(params, *args, **kwargs).arguments
        wants_scan = own_scan and not is_given and (own_scan.default is own_scan.empty or not names)
        wanted = names
        if wants_scan:  # Such a loss may have `**options` for other things than a `solve`.
            wanted = ["scan", *(name for name in names if name in signature.parameters)]

        def probed(params: PyTree, probes: Probes) -> tuple[Any, Any]:
            result = loss(params, *args, **probes.stand_ins(wanted), **kwargs)
            return result if has_aux else (result, None)

        return probed_gradient(probed, params, guess)

    return evaluate


def probed_gradient(
    loss: Callable[[PyTree, Probes], tuple[Any, Any]], params: PyTree, guess: Gradient | None
) -> Gradient:
    """The gradient of a loss that returns `(value, aux)`, and solves through the `Probes`."""
    tree: Any
    leaves, tree = jax.tree.flatten(params)
    moving, blanks = _differentiated(params)
    probes = Probes(list(zip(guess.forward, guess.adjoint, strict=True)) if guess else None)

    def probed(moved: Leaves) -> Any:
        value, aux = loss(tree.unflatten(put(leaves, moving, moved)), probes)
        return value, (aux, probes.forward())

    jaxpr, closure, shapes = jaxprs.trace(probed, pick(leaves, moving))
    jaxpr, zeros = probes.as_arguments(jaxpr)

    def run(moved: Leaves, zeros: Leaves) -> Any:
        results = jaxprs.evaluate(jaxpr, *closure, *moved, *zeros)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    differentiate = jax.value_and_grad(run, argnums=(0, 1), has_aux=True)
    (value, (aux, forward)), (grad, reports) = differentiate(pick(leaves, moving), zeros)
    grad = tree.unflatten(put(blanks, moving, grad))
    return Gradient(value, aux, grad, forward, probes.adjoint(reports))


def _differentiated(params: PyTree) -> tuple[list[bool], list[Any]]:
    """Which leaves get a gradient, and what stands for that of the others."""

    def is_module(node: Any) -> bool:
        return any(kind.__module__.startswith("equinox.") for kind in type(node).__mro__)

    arrays, leaves = jax.Array | np.ndarray | np.generic, jax.tree.leaves(params)
    is_filtered = any(map(is_module, jax.tree.leaves(params, is_module))) or not all(
        isinstance(x, arrays | int | float | complex) for x in leaves
    )
    moving = [
        (isinstance(x, arrays) or not is_filtered)
        and jnp.issubdtype(jax.typeof(x).dtype, jnp.inexact)
        for x in leaves
    ]
    blanks = [None if is_filtered else np.zeros(np.shape(x), jax.dtypes.float0) for x in leaves]
    return moving, blanks
