"""`jax.custom_vjp` with forward mode, and so with derivatives of derivatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import jax
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.interpreters import ad

from lpjax._linear import LinearMap, Sparse, linear_call

Result = TypeVar("Result")


class custom_vjp(Generic[Result]):
    """Reverse mode runs the backward rule, and forward mode its transpose.

    A second derivative differentiates both rules. So where autodiff of `fun` would not give the
    backward rule's slopes, as at a kink, the forward rule must get its result from `again`.
    """

    def __init__(self, fun: Callable[..., Result], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun)
        self.fun, self._static = fun, tuple(nondiff_argnums)
        self._call = self._with_rule(fun)

    def __call__(self, *args: Any, **kwargs: Any) -> Result:
        return self._call(*args, **kwargs)

    def again(self, *args: Any) -> Result:
        """A call whose rule outlives the gradient of a scan, which inlines a bare `custom_jvp`."""
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(args)):
            return self.fun(*args)
        keep_all = jax.checkpoint_policies.everything_saveable
        # The outer rule is the one that gets inlined, and the checkpoint shields the inner one.
        shielded = jax.checkpoint(
            self._call, prevent_cse=False, policy=keep_all, static_argnums=self._static
        )
        return self._with_rule(functools.wraps(self.fun)(lambda *args: shielded(*args)))(*args)

    def defvjp(
        self,
        fwd: Callable[..., tuple[Result, Any]],
        bwd: Callable[..., tuple[Any, ...]],
        symbolic_zeros: bool = False,
        push: Callable[..., Any] | None = None,
    ) -> None:
        """As in JAX. A `bwd` that autodiff cannot transpose needs `push` for forward mode.

        `push` takes what `bwd` does, but in place of the cotangent a tangent for each argument,
        with None for zeros. It returns the result's tangent, in which None may stand for zeros too.
        """
        self._rules = fwd, bwd, symbolic_zeros, push

    def _with_rule(self, fun: Callable[..., Result]) -> Any:
        call = jax.custom_jvp(fun, self._static)
        call.defjvp(self._jvp, symbolic_zeros=True)
        return call

    def _jvp(self, *given: Any) -> tuple[Any, Any]:
        fwd, bwd, symbolic_zeros, own_push = self._rules
        *static, primals, changes = given
        in_tree: Any
        out_tree: Any
        tangents, in_tree = jax.tree.flatten(tuple(changes))
        tangents = [None if _is_zero(t) else t for t in tangents]
        moving = [t is not None for t in tangents]
        inputs = jax.tree.leaves(primals)
        args = in_tree.unflatten(map(CustomVJPPrimal, inputs, moving) if symbolic_zeros else inputs)
        for position, value in zip(self._static, static, strict=True):
            args = (*args[:position], value, *args[position:])
        result, saved = fwd(*args)
        outputs, out_tree = jax.tree.flatten(result)
        types = [jax.typeof(y).to_tangent_aval() for y in outputs]
        zero = SymbolicZero if symbolic_zeros else ad.zeros_like_aval

        def pull(saved: Any, cotangents: Sparse) -> Sparse:
            full = [zero(t) if g is None else g for g, t in zip(cotangents, types, strict=True)]
            return _leaves(bwd(*static, saved, out_tree.unflatten(full)), in_tree)

        def push(saved: Any, tangents: Sparse) -> Sparse:
            if own_push:
                return _leaves(own_push(*static, saved, *in_tree.unflatten(tangents)), out_tree)

            def reached(cotangents: Sparse) -> Sparse:
                pairs = zip(pull(saved, cotangents), tangents, strict=True)
                return [None if t is None else g for g, t in pairs]

            pulled, transpose = jax.vjp(reached, [t and ad.zeros_like_aval(t) for t in continuous])
            pairs = zip(pulled, tangents, strict=True)
            return transpose([None if g is None else t for g, t in pairs])[0]

        continuous = [None if t.dtype == jax.dtypes.float0 else t for t in types]
        linear = LinearMap(push, pull, continuous)
        pushed = linear_call(linear, saved, tangents, (inputs, outputs) if types[1:] else None)
        pairs = zip(pushed, types, strict=True)
        return result, out_tree.unflatten(SymbolicZero(t) if x is None else x for x, t in pairs)


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, SymbolicZero) or jax.typeof(tangent).dtype == jax.dtypes.float0


def _leaves(tree: Any, structure: Any) -> Sparse:
    """Flatten `tree`, in which one None may stand for a whole branch of `structure`."""
    leaves: Sparse = []
    full = structure.unflatten(range(structure.num_leaves))
    jax.tree.map(
        lambda x, branch: leaves.extend([x] * len(jax.tree.leaves(branch))),
        tree,
        full,
        is_leaf=lambda x: x is None,
    )
    return leaves
