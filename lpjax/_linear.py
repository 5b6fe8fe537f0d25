"""A linear map whose transpose is written by hand.

`jax.custom_vjp` rules out forward mode. A `jax.custom_jvp` whose tangent is `linear_call` has
both: forward mode runs `push`, and reverse mode runs `pull` in its place.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir, partial_eval

Sparse = list[Array | None]  # None stands for a zero that takes no part in any arithmetic.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LinearMap:
    """Neither function may close over arrays, since they run long after the call.

    Attributes:
        push: `(residuals, tangents)`, the tangents of the results.
        pull: `(residuals, cotangents)`, the cotangents of the arguments.
        types: the abstract value of each result, or None for one that is always zero.
        reads: which arguments the results in a mask depend on; by default all.
    """

    push: Callable[[Any, Sparse], Sparse]
    pull: Callable[[Any, Sparse], Sparse]
    types: Sequence[Any]
    reads: Callable[[list[bool]], list[bool]] | None = None


def linear_call(linear: LinearMap, residuals: Any, tangents: Sparse, primals: Any = None) -> Sparse:
    """Apply `linear` at `residuals`, a pytree of arrays.

    A `custom_jvp` breaks if `vmap` batches the tangent of a result that it leaves unbatched. Where
    that can happen, give `primals`: the lists of arguments and of results, which are not saved.
    """
    marks = primals and tuple(map(_marks, primals, (tangents, linear.types)))
    return _bind(linear, (residuals, marks), tangents)


def _marks(values: Sequence[Array], like: Sequence[Any]) -> Sparse:
    """Empty arrays, which `vmap` batches as it does `values`."""
    pairs = zip(values, like, strict=True)
    return [None if t is None else lax.broadcast(lax.stop_gradient(x), (0,)) for x, t in pairs]


def _bind(linear: LinearMap, known: tuple[Any, Any], tangents: Sparse) -> Sparse:
    leaves, tree = jax.tree.flatten((known, list(tangents)))
    return _spread(_linear_p.bind(*leaves, linear=linear, tree=tree), linear.types)


def _spread(values: Sequence[Any], like: Sequence[Any]) -> list[Any]:
    remaining = iter(values)
    return [None if x is None else next(remaining) for x in like]


def _present(values: Sequence[Any]) -> list[Any]:
    return [x for x in values if x is not None]


def _dense(values: Sparse, types: Sequence[Any]) -> list[Array]:
    pairs = zip(values, types, strict=True)
    return [ad.zeros_like_aval(t) if x is None else x for x, t in pairs if t is not None]


def _push(*leaves: Array, linear: LinearMap, tree: Any) -> list[Array]:
    (residuals, _), tangents = tree.unflatten(leaves)
    return _dense(linear.push(residuals, tangents), linear.types)


def _transpose(cotangents: list[Any], *leaves: Any, linear: LinearMap, tree: Any) -> Sparse:
    (residuals, _), tangents = tree.unflatten(leaves)
    residuals = jax.tree.map(jnp.asarray, residuals)  # A `jit` hands on its literals as they are.
    given = _spread([None if type(x) is ad.Zero else x for x in cotangents], linear.types)
    if not _present(given):
        return [None] * len(leaves)
    pulled = zip(linear.pull(residuals, given), tangents, strict=True)
    results = [x if ad.is_undefined_primal(t) else None for x, t in pulled if t is not None]
    return [None] * (len(leaves) - len(results)) + results


def _jvp(leaves: Any, changes: Any, *, linear: LinearMap, tree: Any) -> tuple[list[Any], list[Any]]:
    results = _linear_p.bind(*leaves, linear=linear, tree=tree)
    known, tangents = tree.unflatten(leaves)
    count = len(leaves) - len(_present(tangents))
    changes = [None if type(x) is ad.Zero else x for x in changes]
    terms = []
    if _present(changes[count:]):
        terms.append(_present(_bind(linear, known, _spread(changes[count:], tangents))))
    if moved := {i: x for i, x in enumerate(changes[:count]) if x is not None}:

        def push_at(values: dict[int, Array]) -> list[Array]:
            return _push(
                *(values.get(i, x) for i, x in enumerate(leaves)), linear=linear, tree=tree
            )

        terms.append(jax.jvp(push_at, ({i: leaves[i] for i in moved},), (moved,))[1])
    return results, terms[0] if len(terms) == 1 else list(map(ad.add_tangents, *terms))


def _batch(axis: Any, leaves: Any, dims: Any, *, linear: LinearMap, tree: Any) -> tuple[Any, Any]:
    (residual_dims, marks), tangent_dims = tree.unflatten(dims)
    # Even with nothing batched, the functions may name the axis in a collective.
    over = functools.partial(
        jax.vmap, axis_size=axis.size, axis_name=axis.name, spmd_axis_name=axis.spmd_name
    )
    if all(dim is None for dim in dims):
        same = {name: over(getattr(linear, name), None, None) for name in ("push", "pull")}
        results = _linear_p.bind(*leaves, linear=dataclasses.replace(linear, **same), tree=tree)
        return results, [None] * len(results)
    # A result that the members share has one tangent, if each argument that they share has one.
    shared = [False] * len(linear.types)
    if marks and all(
        t is None or x is not None for x, t in zip(marks[0], tangent_dims, strict=True)
    ):
        shared = [dim is None for dim in marks[1]]

    def push(residuals: Any, tangents: Sparse) -> Sparse:
        pushed = over(linear.push, (residual_dims, tangent_dims))(residuals, tangents)
        return [x[0] if one and x is not None else x for x, one in zip(pushed, shared, strict=True)]

    def pull(residuals: Any, cotangents: Sparse) -> Sparse:
        cotangents = [
            jnp.zeros_like(x, shape=(axis.size, *x.shape)).at[:1].set(x)
            if one and x is not None
            else x
            for x, one in zip(cotangents, shared, strict=True)
        ]
        pulled = over(linear.pull, (residual_dims, 0))(residuals, cotangents)
        return [
            x if x is None else x.sum(0) if dim is None else jnp.moveaxis(x, 0, dim)
            for x, dim in zip(pulled, tangent_dims, strict=True)
        ]

    types = [
        t if one or t is None else core.unmapped_aval(axis.size, 0, t, axis.explicit_mesh_axis)
        for t, one in zip(linear.types, shared, strict=True)
    ]
    results = _linear_p.bind(*leaves, linear=LinearMap(push, pull, types, linear.reads), tree=tree)
    return results, [None if one else 0 for t, one in zip(types, shared, strict=True) if t]


def _prune(used: list[bool], equation: core.JaxprEqn) -> tuple[list[bool], core.JaxprEqn | None]:
    """An enclosing scan gives every carry that is read a cotangent, and 0 times inf is NaN."""
    linear, tree = equation.params["linear"], equation.params["tree"]
    if not any(used):
        return [False] * len(equation.invars), None
    wanted = [bool(x) for x in _spread(used, linear.types)]
    known, tangents = tree.unflatten([True] * tree.num_leaves)
    reads = linear.reads(wanted) if linear.reads else [True] * len(tangents)
    flags = [flag and read for flag, read in zip(tangents, reads, strict=True)]
    kept = [*jax.tree.leaves(known), *_present(flags)]
    if all(kept) and all(used):
        return kept, equation
    types = [t if keep else None for t, keep in zip(linear.types, wanted, strict=True)]
    return kept, equation.replace(
        invars=[x for x, keep in zip(equation.invars, kept, strict=True) if keep],
        outvars=[x for x, keep in zip(equation.outvars, used, strict=True) if keep],
        params={
            "linear": dataclasses.replace(linear, types=types),
            "tree": jax.tree.structure((known, [flag or None for flag in flags])),
        },
    )


_linear_p = core.Primitive("lpjax_linear")
_linear_p.multiple_results = True
_linear_p.def_impl(_push)
_linear_p.def_abstract_eval(lambda *_, linear, tree: _present(linear.types))
mlir.register_lowering(_linear_p, mlir.lower_fun(_push))
ad.primitive_transposes[_linear_p] = _transpose
ad.primitive_jvps[_linear_p] = _jvp
batching.fancy_primitive_batchers[_linear_p] = _batch
partial_eval.dce_rules[_linear_p] = _prune
