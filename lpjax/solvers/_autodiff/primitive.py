"""A loop stays one operation until it is compiled, so that JAX transforms it as a whole.

Its derivatives are then loops of their own, and never pass through the iterations that solve it.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.extend import core
from jax.interpreters import mlir

from lpjax.solvers._core.loop import Inputs, Loop, Outputs
from lpjax.solvers._methods.elsewhere import run_elsewhere
from lpjax.solvers._methods.run import blank_outputs, run_as_planned, run_plainly
from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.caching import call_compiled
from lpjax.solvers._trees import Leaves
from lpjax.solvers._tuning.accelerator import in_full_precision, with_accelerator_kernels
from lpjax.solvers._tuning.cpu import with_cpu_kernels

OnLeaves = Callable[..., Leaves]


class Map(NamedTuple):
    """A `vmap` that is applied when the loop is compiled."""

    in_axes: tuple[int | None, ...]
    out_axes: tuple[int | None, ...]
    size: int
    name: Any
    spmd_name: Any

    def __call__(self, function: OnLeaves) -> OnLeaves:
        def mapped(*leaves: Array) -> Leaves:
            # A loop that runs until every member has converged batches all that it carries.
            out_axes = [axis or 0 for axis in self.out_axes]
            results = jax.vmap(
                function, self.in_axes, out_axes, self.name, self.size, self.spmd_name
            )
            pairs = zip(results(*leaves), self.out_axes, strict=True)
            return [x[0] if axis is None else x for x, axis in pairs]

        return mapped


class Call(NamedTuple):
    """The parameters of the primitive, whose arguments and results are flat."""

    loop: Loop
    inputs: Any  # tree structures
    outputs: Any
    types: tuple[Any, ...]  # of the results
    maps: tuple[Map, ...] = ()

    def bind(self, *leaves: Array) -> Leaves:
        return loop_p.bind(*leaves, **self.params)

    @property
    def params(self) -> dict[str, Any]:
        # JAX, and our own analyses of an enclosing body, look for programs among the parameters.
        return {"call": self, "jaxpr": self.loop.body.jaxpr, "length": self.loop.length}

    def by(self, run: Callable[[Loop, Inputs], Outputs]) -> OnLeaves:
        loop = self.loop.replace(mapped=tuple((each.name, each.size) for each in self.maps))

        def function(*leaves: Array) -> Leaves:
            # The body is already a program, so a caller's strictness could only trip our own code.
            with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
                return jax.tree.leaves(run(loop, self.inputs.unflatten(leaves)))

        return functools.reduce(lambda inner, each: each(inner), self.maps, function)

    def __repr__(self) -> str:
        return f"{'adjoint ' * self.loop.is_adjoint}{type(self.loop.plan.method).__name__}"


def run_loop(loop: Loop, inputs: Inputs) -> Outputs:
    if loop.body.hazards.effects:
        return run_plainly(loop, inputs)
    leaves, tree = jax.tree.flatten(inputs)
    blank, _, shapes = jaxprs.trace(functools.partial(blank_outputs, loop), inputs)
    call = Call(loop, tree, jax.tree.structure(shapes), tuple(x.aval for x in blank.outvars))
    return call.outputs.unflatten(call.bind(*leaves))


def _lowered(is_cpu: bool, *leaves: Array, call: Call, **_: Any) -> Leaves:
    plan, run = call.loop.plan, run_as_planned
    if plan.for_cpu != is_cpu and plan.elsewhere:
        plan, run = plan.elsewhere, run_elsewhere
    elif is_cpu:
        # Long trips would only take a CPU long to compile.
        call = call._replace(loop=call.loop.replace(plan=dataclasses.replace(plan, unroll=1)))
    function = call.by(run)
    if is_cpu:
        return with_cpu_kernels(function, *leaves)
    if plan.spacing or plan.split:
        function = functools.partial(in_full_precision, function)
    return with_accelerator_kernels(function, *leaves)


def _eager(*leaves: Array, call: Call, **_: Any) -> Leaves:
    return call_compiled(lambda *leaves: call.bind(*leaves), call, *leaves)


loop_p = core.Primitive("lpjax_loop")
loop_p.multiple_results = True
loop_p.def_impl(_eager)
loop_p.def_abstract_eval(lambda *_, call, **__: call.types)
for _platform in (None, "cpu"):
    _lowering = mlir.lower_fun(functools.partial(_lowered, _platform == "cpu"))
    mlir.register_lowering(loop_p, _lowering, platform=_platform)
