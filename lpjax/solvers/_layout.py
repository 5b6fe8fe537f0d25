"""How a solve is laid out: the padding, what is stored, and what is vectorised."""

import dataclasses
import math

from jax.sharding import Mesh

from lpjax.solvers._chain import Schedule
from lpjax.solvers._interface import Method, Solver
from lpjax.solvers._workload import Workload

# On a CPU, layers up to this size cost less than the loop that visits them.
_SMALL_STATE_BYTES = 1024
_SMALL_WEIGHT_BYTES = 8192
# Beyond this, a CPU program gets fresh pages from the system on every call, and filling them
# takes as long as this many operations a byte.
_REUSED_HEAP_BYTES = 32 * 2**20
_FLOPS_PER_STORED_BYTE = 16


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
    methods = solver._choose(workload), adjoint._choose(workload)
    factors = [method._factors(workload.depth) for method in methods]
    stride = 1 if save_states else _stride(methods, {f[0] for f in factors if f}, workload)
    granule = workload.devices * math.lcm(stride, *map(math.prod, factors))
    forward, backward = (
        Pass(method, Schedule(_vectorizes(method, workload), stride)) for method in methods
    )
    if stride > 1:
        # All intervals at once would hold every state again.
        backward = Pass(backward.method, Schedule(False, stride))
    return Layout(forward, backward, workload.depth, -(-workload.depth // granule) * granule)


def _vectorizes(method: Method, workload: Workload) -> bool:
    if method.vectorize is not None:
        return method.vectorize
    if workload.platform != "cpu":
        return True
    # Under vmap a convolution becomes a grouped one, which is slow on a CPU.
    return (
        not workload.has_convolution
        and workload.state_bytes <= _SMALL_STATE_BYTES
        and workload.weight_bytes <= _SMALL_WEIGHT_BYTES
    )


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
    if True not in asked and (False in asked or not _recomputing_pays(methods[1], workload)):
        return 1
    return intervals.pop() if intervals else _balanced_stride(workload)


def _recomputing_pays(adjoint: Method, workload: Workload) -> bool:
    stored = 2 * workload.state_bytes  # a state, and a tape of about its size
    return (
        workload.platform == "cpu"
        and not _vectorizes(adjoint, workload)
        and stored * workload.depth > _REUSED_HEAP_BYTES
        and workload.flops < _FLOPS_PER_STORED_BYTE * stored
    )


def _balanced_stride(workload: Workload) -> int:
    """About the root of a device's depth, which needs least memory; a divisor if one is near."""
    length = -(-workload.depth // workload.devices)
    root = math.isqrt(length)
    return next((s for s in range(root, root // 2, -1) if length % s == 0), root)
