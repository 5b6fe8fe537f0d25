"""The passes of `bounded_while`, on flat arrays.

The backward pass recomputes the carries from a stack of checkpoints. The carry of trip t lies in
the slot whose number is the sum of t's hexadecimal digits. So after trip 0x123 the stack holds
trips 0, 0x100, 0x110, 0x120, 0x121, 0x122 and 0x123: close together where they are needed next.
Going back over T trips runs the body about log16(T) more times for each.

Forward mode is another such loop, whose carry holds the tangents too. Reverse mode can therefore
differentiate it, and through it the backward pass.
"""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jax.extend import core

from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import vary_alike

Leaves = list[Array]
Some = dict[int, Array]  # some of the leaves, by their positions
_BITS = 4  # of a digit
_LARGEST_DIGIT = 2**_BITS - 1


@dataclass(frozen=True)
class Programs:
    """The traced loop. The last constant of `body` is an int32 zero that varies as the carry."""

    cond: core.Jaxpr
    body: core.Jaxpr
    max_steps: int

    def advance(self, constants: Leaves, carry: Leaves) -> Leaves:
        return jax.core.eval_jaxpr(self.body, constants[:-1], constants[-1], *carry)


def _loop(
    programs: Programs, cond_constants: Leaves, constants: Leaves, carry: Leaves
) -> tuple[Leaves, Array, Array]:
    zero = constants[-1]

    def holds(carry: Leaves) -> Array:
        return vary_alike(*jax.core.eval_jaxpr(programs.cond, cond_constants, *carry), zero)[0]

    def trip(state: tuple[Leaves, Array, Array]) -> tuple[Leaves, Array, Array]:
        carry = programs.advance(constants, state[0])
        return carry, state[1] + 1, holds(carry)

    return lax.while_loop(
        lambda state: state[2] & (state[1] < programs.max_steps), trip, (carry, zero, holds(carry))
    )


def _forward(programs: Programs, *arguments: Any) -> tuple[Any, Any]:
    cond_constants, constants, carry = custom_vjp_primal_tree_values(arguments)
    result = run_loop.again(programs, cond_constants, constants, carry)
    # Keys, since the structure of what is saved is all of it that stays static.
    wanted = {i: None for i, constant in enumerate(arguments[1]) if constant.perturbed}
    return result, (constants, carry, result[1], wanted)


def _backward(programs: Programs, saved: Any, cotangents: Any) -> tuple[None, list, list]:
    constants, carry, trips, wanted = saved
    moving = [i for i, leaf in enumerate(carry) if _is_continuous(leaf)]
    seeds = {i: _instantiate(cotangents[0][i], carry[i]) for i in moving}
    gradient, cotangent = _unwind(programs, tuple(wanted), constants, carry, trips, seeds)
    return None, _put([None] * len(constants), gradient), _put([None] * len(carry), cotangent)


def _push(programs: Programs, saved: Any, _: Any, *tangents: list) -> tuple[list, None, None]:
    constants, carry, trips, _ = saved
    weights, values = ({i: t for i, t in enumerate(ts) if t is not None} for ts in tangents)
    pushed = _tangents(programs, constants, carry, trips, weights, values)
    return _put([None] * len(carry), pushed), None, None


run_loop = custom_vjp(_loop, nondiff_argnums=(0,))
run_loop.defvjp(_forward, _backward, symbolic_zeros=True, push=_push)


def _tangents(
    programs: Programs, constants: Leaves, carry: Leaves, trips: Array, weights: Some, values: Some
) -> Some:
    """The tangents of the last carry, from those of some constants and of the first carry."""
    count, zero = len(carry), constants[-1]
    moving = [i for i, leaf in enumerate(carry) if _is_continuous(leaf)]

    def trip(zero: Array, state: Leaves) -> Leaves:
        point, changes = state[:count], dict(zip(moving, state[count:-1], strict=True))

        def advance(weights: Some, values: Some) -> tuple[Leaves, Leaves]:
            results = programs.advance(_put([*constants[:-1], zero], weights), _put(point, values))
            return [results[i] for i in moving], results

        at = {i: constants[i] for i in weights}, {i: point[i] for i in moving}
        _, pushed, point = jax.jvp(advance, at, (weights, changes), has_aux=True)
        return [*point, *pushed, state[-1] + 1]

    first = [
        *carry,
        *(values[i] if i in values else jnp.zeros_like(carry[i]) for i in moving),
        zero,
    ]
    body = jax.make_jaxpr(trip)(zero, first)
    cond = jax.make_jaxpr(lambda state: state[-1] < trips)(first)
    both = Programs(cond.jaxpr, body.jaxpr, programs.max_steps)
    last = run_loop(both, cond.consts, [*map(jnp.asarray, body.consts), zero], first)[0]
    return dict(zip(moving, last[count:-1], strict=True))


@functools.partial(custom_vjp, nondiff_argnums=(0, 1))
def _unwind(
    programs: Programs,
    wanted: tuple[int, ...],
    constants: Leaves,
    carry: Leaves,
    trips: Array,
    seeds: Some,
) -> tuple[Some, Some]:
    """The cotangents of the `wanted` constants and of the first carry, from those of the last."""
    weights, moving = {i: constants[i] for i in wanted}, list(seeds)
    # Inside `shard_map`, the VJP sums the gradient of a replicated closure over these axes.
    summed = {i: varying(jax.typeof(trips)) - varying(jax.typeof(w)) for i, w in weights.items()}
    longest = _longest(trips)
    if axes := frozenset().union(*summed.values()):  # Then all devices take part in every trip.
        longest = vary_alike(lax.pmax(longest, tuple(sorted(axes))), trips)[0]

    def pull(point: Leaves, cotangent: Some) -> tuple[Any, Any]:
        def continuous_part(weights: Some, values: Some) -> Any:
            results = programs.advance(_put(constants, weights), _put(point, values))
            return {i: results[i] for i in moving}

        return jax.vjp(continuous_part, weights, {i: point[i] for i in moving})[1](cotangent)

    def refill(t: Array, state: tuple[Leaves, Leaves]) -> tuple[Leaves, Leaves]:
        point, stack = state
        # A member of a `vmap` that has finished stays at the last carry that its body ran on.
        point = _where(t < trips, programs.advance(constants, point), point)
        pushed = zip(stack, point, strict=True)
        return point, [lax.dynamic_update_index_in_dim(xs, x, _slot(t), 0) for xs, x in pushed]

    def undo(state: Any) -> Any:
        left, stack, gradient, cotangent = state
        start = jnp.where(left == longest, 0, _checkpoint_before(left))
        point = [lax.dynamic_index_in_dim(xs, _slot(start), keepdims=False) for xs in stack]
        point, stack = lax.fori_loop(start + 1, left, refill, (point, stack))
        taken = left <= trips
        zeros = jax.tree.map(jnp.zeros_like, cotangent)
        more, pulled = pull(point, _where(taken, cotangent, zeros) if axes else cotangent)
        more = {i: dw if summed[i] else jnp.where(taken, dw, 0) for i, dw in more.items()}
        gradient = jax.tree.map(jnp.add, gradient, more)
        return left - 1, stack, gradient, _where(taken, pulled, cotangent)

    slots = _slots(programs.max_steps)
    stack = [lax.broadcast(leaf, (slots,)) for leaf in carry]
    first = longest, stack, jax.tree.map(jnp.zeros_like, weights), seeds
    return lax.while_loop(lambda state: state[0] > 0, undo, first)[2:]


def _unwind_forward(programs: Programs, wanted: tuple[int, ...], *arguments: Any) -> Any:
    values = custom_vjp_primal_tree_values(arguments)
    perturbed = {i: None for i, constant in enumerate(arguments[0]) if constant.perturbed}
    return _unwind.again(programs, wanted, *values), (*values, perturbed)


def _unwind_backward(programs: Programs, _: Any, saved: Any, cotangents: Any) -> Any:
    """Pairing `_unwind` with directions is pairing `seeds` with the tangents along them."""
    constants, carry, trips, seeds, perturbed = saved
    directions = [{i: g for i, g in gs.items() if type(g) is not SymbolicZero} for gs in cotangents]

    def tangents(weights: Some, values: Some) -> Some:
        at = _put(constants, weights), _put(carry, values)
        return _tangents(programs, *at, trips, *directions)

    at = {i: constants[i] for i in perturbed}, {i: carry[i] for i in seeds}
    pushed, pull = jax.vjp(tangents, *at)
    weights, values = pull(seeds)
    return _put([None] * len(constants), weights), _put([None] * len(carry), values), None, pushed


def _unwind_push(programs: Programs, wanted: tuple[int, ...], saved: Any, *tangents: Any) -> Any:
    tree: Any
    leaves, tree = jax.tree.flatten(saved[:-1])
    changes = {i: t for i, t in enumerate(tree.flatten_up_to(tangents)) if t is not None}

    def unwind(values: Some) -> tuple[Some, Some]:
        return _unwind.fun(programs, wanted, *tree.unflatten(_put(leaves, values)))

    return jax.jvp(unwind, ({i: leaves[i] for i in changes},), (changes,))[1]


_unwind.defvjp(_unwind_forward, _unwind_backward, symbolic_zeros=True, push=_unwind_push)


def _slot(trip: Array) -> Array:
    digits = (trip >> shift & _LARGEST_DIGIT for shift in range(0, 32, _BITS))
    return functools.reduce(jnp.add, digits)


def _slots(max_steps: int) -> int:
    """One more than a bound on the digit sums of the trips."""
    digits = f"{max(max_steps - 1, 0):x}"
    return int(digits[0], 16) + _LARGEST_DIGIT * len(digits[1:]) + 1


def _checkpoint_before(trip: Array) -> Array:
    """The latest earlier trip on the stack: `trip` with its last nonzero digit lowered by one."""
    zero_bits = lax.population_count((trip & -trip) - 1)
    return trip - (1 << zero_bits // _BITS * _BITS)


@custom_vmap
def _longest(trips: Array) -> Array:
    """The most trips in any enclosing `vmap`.

    A loop whose length differs between members would copy the whole stack on every trip.
    """
    return trips


_longest.def_vmap(lambda size, batched, trips: (_longest(jnp.max(trips, initial=0)), False))


def varying(*types: Any) -> frozenset[str]:
    """The mesh axes that any of `types` varies over."""
    return frozenset().union(*(aval.manual_axis_type.varying for aval in types))


def _is_continuous(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.inexact)


def _instantiate(cotangent: Any, like: Array) -> Array:
    return jnp.zeros_like(like) if isinstance(cotangent, SymbolicZero) else cotangent


def _put(leaves: list, replacements: Some) -> list:
    return [replacements.get(i, leaf) for i, leaf in enumerate(leaves)]


def _where(flag: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, flag), new, old)
