"""How a solve is laid out: the padding, what is stored, and what is vectorised."""

import dataclasses
import math

from jax.sharding import Mesh

from lpjax.solvers import _cost
from lpjax.solvers._adjoint import LONGEST_UNROLLED_RUN
from lpjax.solvers._chain import Schedule
from lpjax.solvers._cpu_kernels import SMALLEST_LIBRARY_PRODUCT
from lpjax.solvers._interface import Method, Solver
from lpjax.solvers._pipeline import Pipeline
from lpjax.solvers._serial import ExactMethod
from lpjax.solvers._workload import Workload

# These figures come from timing dense and convolutional steps of many shapes on a CPU.
# Beyond this size a program gets fresh pages from the system on every call, which is slow.
_REUSED_HEAP_BYTES = 32 * 2**20
# A step with fewer operations than this for each byte that it moves is cheaper to repeat than to
# store, as long as it is repeated only a few times.
_FLOPS_PER_BYTE = 32
_FLOPS_PER_BYTE_FOR_MASKS = 4
_MOST_REPEATS = 4
# The states of this many layers stay in cache, or at least cost too little to matter.
_SHALLOW = 16
# A state this small fills a vector register only together with those of other intervals.
_NARROW_STATE_BYTES = 32


@dataclasses.dataclass(frozen=True)
class Pass:
    method: Method
    schedule: Schedule


@dataclasses.dataclass(frozen=True)
class Layout:
    forward: Pass
    adjoint: Pass
    depth: int
    padded_depth: int
    microbatches: int


def common_mesh(solver: Solver, adjoint: Solver) -> tuple[Mesh | None, str]:
    """The mesh and axis that both passes run on."""
    placements = {(s.mesh, s.axis) for s in (solver, adjoint) if s.mesh is not None}
    if len(placements) > 1:
        raise ValueError(
            "solver and adjoint name different meshes or axes, but both passes use the same "
            "layers. Give them one mesh and axis, or leave mesh= out of one of them."
        )
    return placements.pop() if placements else (None, solver.axis)


def lay_out(solver: Solver, adjoint: Solver, workload: Workload, save_states: bool) -> Layout:
    methods, microbatches = _paired(solver._choose(workload), adjoint._choose(workload), workload)
    factors = [method._factors(workload.depth) for method in methods]
    stride = 1 if save_states else _stride(methods, {f[0] for f in factors if f}, workload)
    granule = workload.devices * math.lcm(stride, *map(math.prod, factors))
    forward, backward = (
        Pass(method, Schedule(_vectorizes(method, workload), stride)) for method in methods
    )
    if stride > 1:
        # All intervals at once would hold every state again.
        backward = Pass(backward.method, Schedule(False, stride))
    padded_depth = -(-workload.depth // granule) * granule
    return Layout(forward, backward, workload.depth, padded_depth, microbatches)


def _paired(
    forward: Method, adjoint: Method, workload: Workload
) -> tuple[tuple[Method, Method], int]:
    """The adjoint reads the forward pass's states, so both split the batch alike or not at all."""
    count = min(max(forward._microbatches(), adjoint._microbatches()), workload.examples)
    exact = isinstance(forward, ExactMethod) and isinstance(adjoint, ExactMethod)
    if count == 1 or workload.devices == 1 or not exact:
        return (forward, adjoint), 1
    count = -(-workload.examples // -(-workload.examples // count))  # none that is only padding
    first, second = (
        Pipeline(count, recompute=m.recompute, vectorize=m.vectorize) for m in (forward, adjoint)
    )
    return (first, second), count


def _vectorizes(method: Method, workload: Workload) -> bool:
    if method.vectorize is not None:
        return method.vectorize
    if workload.platform == "cpu":
        # Here a loop stays in cache, while vmap does not, and makes convolutions grouped ones.
        return workload.state_bytes <= _NARROW_STATE_BYTES and bool(method._factors(workload.depth))
    # Batching repeats the forward steps, which is free only while the device mostly waits.
    prices = _cost.machine(workload.platform).prices(workload)
    return prices.evaluation < prices.dependent / 2


def _stride(methods: tuple[Method, Method], intervals: set[int], workload: Workload) -> int:
    """One state in this many is kept for the backward pass."""
    asked = {method.recompute for method in methods}
    if len(intervals) > 1:
        if True in asked:
            raise ValueError(
                "recompute=True keeps only the C-points, so solver and adjoint need the same "
                f"finest factor, not {' and '.join(map(str, sorted(intervals)))}."
            )
        return 1
    length = -(-workload.depth // workload.devices)
    if True in asked:
        return intervals.pop() if intervals else _balanced_stride(length)
    if False in asked or not _is_cheap_to_repeat(methods[1], workload):
        return 1
    stored = 2 * workload.state_bytes * workload.depth  # a state, and a tape of about its size
    large = stored > _REUSED_HEAP_BYTES
    if intervals:
        return max(intervals) if large and max(intervals) <= LONGEST_UNROLLED_RUN else 1
    # Padding copies the weights, so it is worth having only to save many states.
    wanted = (8, 7, 6, 5, 4) if stored > 4 * _REUSED_HEAP_BYTES else (4, 5, 3)
    otherwise = wanted[0] if large and workload.weight_bytes < workload.state_bytes / 8 else 1
    return next((stride for stride in wanted if length % stride == 0), otherwise)


def _is_cheap_to_repeat(adjoint: Method, workload: Workload) -> bool:
    intensity = _FLOPS_PER_BYTE if workload.is_smooth else _FLOPS_PER_BYTE_FOR_MASKS
    return (
        workload.platform == "cpu"
        and workload.is_simple
        and workload.depth > _SHALLOW
        and not adjoint.vectorize
        and adjoint._most_sweeps() <= _MOST_REPEATS
        # A tiny step is a single kernel, and the loop around it another; unrolling would undo that.
        and workload.flops + workload.state_bytes >= 2 * SMALLEST_LIBRARY_PRODUCT
        and workload.flops < intensity * (2 * workload.state_bytes + workload.weight_bytes)
    )


def _balanced_stride(length: int) -> int:
    """About the root of a device's depth, which needs least memory; a divisor if one is near."""
    root = math.isqrt(length)
    return next((s for s in range(root, root // 2, -1) if length % s == 0), root)
