"""A while loop that both forward and reverse mode can differentiate."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from lpjax._checks import check_count
from lpjax.layers._arguments import vary_alike
from lpjax.layers._bounded_while_vjp import Leaves, Programs, run_loop, varying

_MOST_STEPS = 2**31 - 1  # The trips are counted in int32.


class WhileResult(NamedTuple):
    """The last carry, the number of trips, and whether `cond` still held at the bound."""

    carry: Any
    steps: Array
    hit_bound: Array


def bounded_while(
    cond: Callable[[Any], Any],
    body: Callable[[Any, Any], Any],
    params: Any,
    carry: Any,
    max_steps: int,
) -> WhileResult:
    """Run `while cond(carry): carry = body(params, carry)`, at most `max_steps` times.

    Gradients reach `params`, `carry` and whatever `body` closes over; the number of trips is a
    constant to them. Time follows the trips taken, and memory the logarithm of `max_steps`: after T
    of at most N trips, the backward pass recomputes about T log₁₆ T, and keeps about 15 log₁₆ N
    carries. Inside a step of `lpjax.solve`, the exit is a discontinuity, which can cost cycles.

    The carry is any pytree, and `body` keeps its structure, shapes and dtypes. `cond` returns one
    boolean. Under `vmap`, a member that has finished adds nothing to the gradient, even where
    `body` would give NaN, and each has its own copy of the gradient of `params` until the loop
    ends.

    Inside `shard_map`, pass replicated weights as `params`. If `body` closes over them, their
    gradient is summed over the devices on every trip, and a member that takes no trip can make it
    NaN.

    Forward mode runs the loop a second time. It and second derivatives need forward mode of `body`,
    which rules out a custom VJP there and, under `jit`, an ordered callback. Inside a
    `lax.scan`, the gradient of a gradient fails if only the outer one varies the loop's inputs; use
    forward mode for the outer one.
    """
    check_count("max_steps", max_steps, minimum=0)
    if max_steps > _MOST_STEPS:
        raise ValueError(f"max_steps must be at most {_MOST_STEPS}, got {max_steps}")
    structure: Any
    named, structure = jax.tree.flatten_with_path(carry)
    names = [f"carry{jax.tree_util.keystr(path)}" for path, _ in named]
    leaves = [jnp.asarray(leaf) for _, leaf in named]

    def advance(params: Any, leaves: Leaves) -> Leaves:
        found: Any
        results, found = jax.tree.flatten(body(params, jax.tree.unflatten(structure, leaves)))
        if found != structure:
            raise TypeError(f"body must return a carry of structure {structure}, got {found}")
        return [jnp.asarray(result) for result in results]

    def checked(params: Any, counter: Array, leaves: Leaves) -> Leaves:
        results = map(_like, names, leaves, advance(params, leaves))
        return [vary_alike(result, counter)[0] for result in results]

    def test(leaves: Leaves) -> Array:
        return _as_flag(cond(jax.tree.unflatten(structure, leaves)))

    if any(jax.typeof(leaf).weak_type for leaf in leaves):
        leaves = list(map(_settle, leaves, jax.eval_shape(lambda: advance(params, leaves))))
    counter = jnp.zeros((), jnp.int32)
    while True:  # Inside `shard_map`, until the carry varies over all that the loop reads.
        counter, *leaves = vary_alike(counter, *leaves)
        # Casting here keeps a sum over devices out of every trip's VJP.
        params = jax.tree.map(functools.partial(_vary_with, counter), params)
        # Tracing turns `params` and closures into arguments, which a custom VJP can see.
        step = jax.make_jaxpr(functools.partial(checked, params))(counter, leaves)
        check = jax.make_jaxpr(test)(leaves)
        reached = varying(*step.out_avals, *check.out_avals) - varying(jax.typeof(counter))
        if not reached:
            break
        counter = jax.lax.pcast(counter, tuple(sorted(reached)), to="varying")
    leaves, steps, hit_bound = run_loop(
        Programs(check.jaxpr, step.jaxpr, int(max_steps)),
        [*map(jnp.asarray, check.consts)],
        [*map(jnp.asarray, step.consts), counter],
        leaves,
    )
    return WhileResult(jax.tree.unflatten(structure, leaves), steps, hit_bound)


def _vary_with(other: Array, leaf: Any) -> Any:
    return vary_alike(leaf, other)[0] if isinstance(leaf, Array) else leaf


def _settle(leaf: Array, result: Any) -> Array:
    """Give a Python number the type that the body turns it into, as `lax.while_loop` does."""
    if not jax.typeof(leaf).weak_type:
        return leaf
    return jax.lax.convert_element_type(leaf, jnp.result_type(leaf, result.dtype))


def _like(name: str, old: Array, new: Array) -> Array:
    if jax.typeof(new).weak_type:
        new = jax.lax.convert_element_type(new, jnp.result_type(new, old))
    if new.shape != old.shape:
        raise ValueError(f"body changes the shape of {name} from {old.shape} to {new.shape}")
    if new.dtype != old.dtype:
        raise TypeError(f"body changes the dtype of {name} from {old.dtype} to {new.dtype}")
    return new


def _as_flag(value: Any) -> Array:
    flag = jnp.asarray(value)
    if flag.shape != () or flag.dtype != bool:
        raise TypeError(
            f"cond must return one boolean, got {flag.dtype} of shape {flag.shape}; reduce it "
            "with .any(), or use jax.vmap to give each example its own exit"
        )
    return flag
