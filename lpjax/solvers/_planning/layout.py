"""How a solve is laid out: the padding, what is stored, and what is vectorised."""

import dataclasses
import math

from jax.sharding import Mesh

from lpjax.solvers._core.interface import Iterative, Method, Solver
from lpjax.solvers._core.loop import Pass
from lpjax.solvers._core.recompute import LONGEST_UNROLLED_RUN
from lpjax.solvers._core.status import Status
from lpjax.solvers._core.sweep import FEWEST_STEPS_TO_UNROLL
from lpjax.solvers._methods.pipeline.solver import Pipeline
from lpjax.solvers._methods.serial import Serial
from lpjax.solvers._planning import cost
from lpjax.solvers._planning.choice import most_members, reason_for
from lpjax.solvers._programs.workload import Workload
from lpjax.solvers._tuning.cpu import SMALLEST_LIBRARY_PRODUCT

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

# These are for accelerators, and come from counting what XLA compiles.
_SERIAL_TRIP = 32


@dataclasses.dataclass(frozen=True)
class Layout:
    """See `Loop` for the fields."""

    forward: Pass
    adjoint: Pass
    padded_depth: int
    stride: int
    microbatches: int
    examples: int = 1


def common_mesh(solver: Solver, adjoint: Solver) -> tuple[Mesh | None, str]:
    """The mesh and axis that both passes run on."""
    placements = {(s.mesh, s.axis) for s in (solver, adjoint) if s.mesh is not None}
    if len(placements) > 1:
        raise ValueError(
            "solver and adjoint name different meshes or axes, but both passes use the same "
            "layers. Give them one mesh and axis, or leave mesh= out of one of them."
        )
    return placements.pop() if placements else (None, solver.axis)


def lay_out(
    solver: Solver,
    adjoint: Solver,
    workload: Workload,
    saves_states: bool = False,
    obstacle: Status | None = None,
) -> Layout:
    """With an `obstacle`, both passes are serial whatever their solvers."""
    first = solver._choose(workload)
    methods = first, first if adjoint is solver else adjoint._choose(workload)
    factors = [() if obstacle else method._factors(workload.depth) for method in methods]
    microbatches = 1 if obstacle else _microbatches(methods, workload)
    intervals = {f[0] for f in factors if f}
    splits = [microbatches == 1 and _splits(method, workload) for method in methods]
    keeps_all = saves_states or obstacle is Status.EFFECTS
    stride = 1 if keeps_all else _stride(methods, intervals, workload)
    granule = workload.devices * math.lcm(stride, *map(math.prod, factors))
    takes_any_length = all(splits) and all(
        m.rejoins or not f for m, f in zip(methods, factors, strict=True)
    )
    for_cpu = workload.platform == "cpu"
    if (
        takes_any_length
        and for_cpu
        and workload.devices == stride == 1
        and max(intervals, default=1) <= workload.depth
    ):
        granule = 1  # Padding would copy the inputs and the outputs.

    def plan(asked: Solver, method: Method, factors: tuple[int, ...], split: bool) -> Pass:
        status = Status.EXACT
        if isinstance(method, Iterative) and not factors:
            status = Status.TOO_SHORT
        elif isinstance(method, Serial) and asked is not method:
            status = Status.NOT_FASTER
        elif isinstance(method, Pipeline) and min(method.microbatches, workload.devices) > 1:
            status = Status.WHOLE_BATCH if microbatches == 1 else status
        if obstacle and not isinstance(asked, Serial):
            status = obstacle
        vectorize = _vectorizes(method, workload, bool(factors))
        why = "" if asked is method or obstacle else reason_for(method, split, workload)
        return Pass(
            *(method, vectorize, factors[0] if factors else 0, status, split, why),
            for_cpu=for_cpu,
            unroll=_unroll(workload),
            most_members=math.inf if asked is method else most_members(method, workload),
        )

    forward, backward = map(plan, (solver, adjoint), methods, factors, splits)
    if stride > 1:
        # All intervals at once would hold every state again.
        backward = dataclasses.replace(backward, vectorize=False)
    return Layout(forward, backward, -(-workload.depth // granule) * granule, stride, microbatches)


def with_other_platform(
    layout: Layout, solver: Solver, adjoint: Solver, workload: Workload, obstacle: Status | None
) -> Layout:
    """`layout`, with the passes for an accelerator if it is a CPU's, and the other way round."""
    platform = "gpu" if workload.platform == "cpu" else "cpu"
    workload = dataclasses.replace(workload, platform=platform, device_kind="")
    other = lay_out(solver, adjoint, workload, True, obstacle)
    pairs = list(zip((layout.forward, layout.adjoint), (other.forward, other.adjoint), strict=True))
    # What is stored for the backward pass is settled before the platform is known.
    needs_more = any(
        b.method._takes_long_steps() and (layout.stride > 1 or a.method != b.method)
        for a, b in pairs
    )
    if needs_more or any(a.method.recompute for a, _ in pairs):
        return layout
    forward, backward = (dataclasses.replace(a, elsewhere=b) for a, b in pairs)
    return dataclasses.replace(layout, forward=forward, adjoint=backward)


def _microbatches(methods: tuple[Method, Method], workload: Workload) -> int:
    """The adjoint reads the forward pass's states, so both split the batch alike or not at all."""
    if workload.devices == 1 or any(isinstance(method, Iterative) for method in methods):
        return 1
    asked = max(method.microbatches if isinstance(method, Pipeline) else 1 for method in methods)
    part = -(-workload.examples // asked)
    return -(-workload.examples // part)  # none that is only padding


def _splits(method: Method, workload: Workload) -> bool:
    if method.split is not None:
        return method.split
    return not method.recompute and cost.gains_by_splitting(workload)


def _unroll(workload: Workload) -> int:
    is_worth_it = workload.depth >= FEWEST_STEPS_TO_UNROLL and workload.batchable
    if not (is_worth_it and cost.batches_layers(workload)):
        return 1
    # A trip of a tiny step is too few kernels for XLA to hand over as one.
    return _SERIAL_TRIP * (2 if workload.traffic <= cost.TINY_TRAFFIC else 1)


def _vectorizes(method: Method, workload: Workload, iterates: bool) -> bool:
    if method.vectorize is not None:
        return method.vectorize
    if workload.platform == "cpu":
        # Here a loop stays in cache, while vmap does not, and makes convolutions grouped ones.
        return workload.state_bytes <= _NARROW_STATE_BYTES and iterates
    # XLA fuses a vector's products with those of the next step, so a serial sweep would not gain.
    gains = iterates or workload.flops > workload.weight_bytes
    # Batching repeats the forward steps, which is free only while the device mostly waits.
    return gains and cost.mostly_waits(workload)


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
    if (
        False in asked
        or _splits(methods[1], workload)
        or not _is_cheap_to_repeat(methods[1], workload)
    ):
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
