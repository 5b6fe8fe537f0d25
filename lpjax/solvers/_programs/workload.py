"""The size and cost of a solve, as far as shapes can tell."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import jax
from jax.extend import core

from lpjax.solvers._programs import jaxprs
from lpjax.solvers._programs.body import Body
from lpjax.solvers._programs.jaxprs import CHEAP, names
from lpjax.solvers._trees import precision

_SMOOTH = names("exp logistic rsqrt sqrt tanh")
_SIMPLE = names(
    """cond conv_general_dilated custom_jvp_call custom_vjp_call dot_general eq ge gt jit le lt ne
    platform_index reduce_max reduce_sum"""
).union(CHEAP, _SMOOTH)
_ELEMENTWISE = names(
    "cos custom_jvp_call eq erf expm1 ge gt jit le log log1p lt ne pow reduce_sum sin"
).union(CHEAP, _SMOOTH)
_LIBRARY_CALLS = names("cholesky eigh fft lu qr sort svd triangular_solve")
_LONGEST_SIMPLE_STEP = 16  # operations that are not cheap
_INDEXING = names("dynamic_slice dynamic_update_slice gather scatter scatter-add")
_SMALL_BYTES = 512  # of a branch that is seldom taken, or a buffer of which a step touches one row
_SYMBOLIC_SIZE = 32  # stands in for a dimension that `jax.export` leaves open


@dataclasses.dataclass(frozen=True)
class Workload:
    """Sizes are for one step."""

    depth: int
    platform: str
    devices: int
    state_bytes: int
    weight_bytes: int
    flops: int  # of matrix products and convolutions
    is_simple: bool  # a short program of operations whose cost the sizes here describe
    is_smooth: bool  # so that its tape holds floats, and not only masks
    eps: float  # of the most precise leaf of the state
    examples: int = 1  # that can go through the steps apart from each other
    shared_bytes: int = 0
    own_matrix_bytes: int = 0  # of the step's own inputs that it multiplies the state by
    traffic: int = 0  # the bytes of all the values that it makes
    calls_library: bool = False  # which keeps a loop from being one kernel
    batchable: bool = False  # many steps at once cost no more than one after another
    device_kind: str = ""
    has_jacobian: bool = True  # in forward mode
    is_elementwise: bool = False  # but for sums, so that XLA fuses most of it

    @property
    def width(self) -> float:
        """The numbers in the state, if all are as precise as the most precise."""
        return self.state_bytes / (8 if self.eps < 2**-23 else 4 if self.eps == 2**-23 else 2)

    @property
    def is_recurrence(self) -> bool:
        """Whether the steps share their weights, rather than each bring its own."""
        has_small_inputs = self.weight_bytes <= max(self.shared_bytes, 4 * self.state_bytes + 64)
        return has_small_inputs and self.own_matrix_bytes <= self.shared_bytes

    @staticmethod
    def of(body: Body, depth: int, platform: str, device_kind: str, devices: int) -> "Workload":
        shared, state, xs = body.input_types
        equations = list(jaxprs.equations(body.jaxpr))
        used = [equation.primitive.name for equation in equations]
        costly = sum(name not in CHEAP for name in used)
        return Workload(
            depth=depth,
            platform=platform,
            device_kind=device_kind,
            devices=devices,
            state_bytes=size_in_bytes(state),
            weight_bytes=size_in_bytes(xs),
            flops=sum(map(_flops, body.jaxpr.eqns)),
            is_simple=costly <= _LONGEST_SIMPLE_STEP and set(used) <= _SIMPLE,
            is_smooth=not _SMOOTH.isdisjoint(used),
            eps=precision(state) or 1.0,
            examples=batch_size(state),
            shared_bytes=size_in_bytes(shared),
            own_matrix_bytes=_own_matrix_bytes(body.written_out),
            traffic=traffic(body.written_out.jaxpr, [*body.inputs.state, *body.inputs.xs]),
            calls_library=not _LIBRARY_CALLS.isdisjoint(used),
            is_elementwise=set(used) <= _ELEMENTWISE,
            has_jacobian="custom_vjp_call" not in used,
            batchable=body.hazards.batchable
            and not body.hazards.needs_true_states
            and not _skips_work(body.written_out),
        )


def _skips_work(body: Body) -> bool:
    """Whether a step may do far less than it would under `vmap`, or than its sizes suggest."""
    jaxpr, equations = body.jaxpr, list(jaxprs.equations(body.jaxpr))
    branches = [x.jaxpr for e in equations for x in e.params.get("branches", ())]
    within = {e.primitive.name for x in branches for e in jaxprs.equations(x)}
    optional = sum(traffic(x, x.invars) + sum(map(_flops, x.eqns)) for x in branches)
    always = traffic(jaxpr, [*body.inputs.state, *body.inputs.xs])
    always += sum(_flops(e) for e in jaxpr.eqns if "branches" not in e.params)
    always -= sum(traffic(x, x.invars) for x in branches)
    carried = jaxprs.variables([*body.inputs.state, *body.outputs.state])
    buffers = {x for x in carried if size_in_bytes([x.aval]) > _SMALL_BYTES}
    indexed = [e.invars[0] for e in jaxpr.eqns if e.primitive.name in _INDEXING]
    return (
        optional > max(always, _SMALL_BYTES)
        or not within.isdisjoint(_LIBRARY_CALLS | {"scan"})
        or any(e.primitive.name == "while" for e in equations)
        or any(jaxprs.among(x, buffers) for x in indexed)
    )


def _own_matrix_bytes(body: Body) -> int:
    of_state = jaxprs.dependents(body.jaxpr, body.inputs.state)
    of_inputs = jaxprs.dependents(body.jaxpr, body.inputs.xs) - of_state
    products = [jaxprs.variables(e.invars) for e in body.jaxpr.eqns if _flops(e)]
    factors = (x for operands in products if of_state.intersection(operands) for x in operands)
    return size_in_bytes(x.aval for x in of_inputs.intersection(factors))


def element_count(shape: Iterable[Any]) -> int:
    return math.prod(n if isinstance(n, int) else _SYMBOLIC_SIZE for n in shape)


def size_in_bytes(arrays: Iterable[Any]) -> int:
    return sum(element_count(x.shape) * x.dtype.itemsize for x in arrays)


def traffic(jaxpr: core.Jaxpr, inputs: Iterable[core.Var]) -> int:
    """The bytes of the values that a program computes from these of its inputs."""
    made = jaxprs.dependents(jaxpr, inputs)
    inner = [x for e in jaxpr.eqns for x in core.jaxprs_in_params(e.params)]
    arrays = (x.aval for x in made if isinstance(x.aval, jax.core.ShapedArray))
    return size_in_bytes(arrays) + sum(traffic(x, x.invars) for x in inner)


def least_to_store(
    jaxpr: core.Jaxpr,
    needed: Iterable[core.Var],
    region: Collection[core.Var],
    free: Collection[core.Var] = (),
    cheap: Collection[str] = CHEAP,
) -> list[core.Var]:
    """The `needed` values, or those of `region` that they follow from cheaply if that is less."""
    needed = list(needed)

    def without(recomputed: Collection[str]) -> list[core.Var]:
        stored = set(needed).difference(free)
        for equation in reversed(jaxpr.eqns):
            # Keys have no arithmetic, which a stored value needs on its way between devices.
            keys = any(_is_key(x) and x in stored for x in equation.outvars)
            if stored.intersection(equation.outvars) and (
                keys or equation.primitive.name in recomputed
            ):
                stored.difference_update(equation.outvars)
                stored.update(
                    x for x in jaxprs.variables(equation.invars) if x in region and x not in free
                )
        made = (x for equation in jaxpr.eqns for x in equation.outvars)
        return [x for x in (*jaxpr.invars, *made) if x in stored]

    return min(without(cheap), without(()), key=lambda xs: size_in_bytes(x.aval for x in xs))


def _is_key(variable: Any) -> bool:
    return bool(jax.dtypes.issubdtype(getattr(variable.aval, "dtype", bool), jax.dtypes.extended))


def batch_size(state: Sequence[Any]) -> int:
    """The number of examples, which is taken to be the length of the largest leaf."""
    shape = max((x.shape for x in state), key=element_count, default=())
    return shape[0] if shape and isinstance(shape[0], int) and element_count(shape) else 1


def _flops(equation: core.JaxprEqn) -> int:
    shapes = [getattr(x.aval, "shape", ()) for x in (*equation.invars, *equation.outvars)]
    if equation.primitive.name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        terms = [shapes[0][axis] for axis in contracted]
    elif equation.primitive.name == "conv_general_dilated":
        _, *inputs = equation.params["dimension_numbers"].rhs_spec
        terms = [shapes[1][axis] for axis in inputs]
    else:
        # Of several branches only one runs; a scan runs its body many times.
        bodies = (sum(map(_flops, inner.eqns)) for inner in core.jaxprs_in_params(equation.params))
        return max(bodies, default=0) * element_count([equation.params.get("length", 1)])
    return 2 * element_count([*terms, *shapes[2]])
