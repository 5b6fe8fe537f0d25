"""Compiling for an H100 that need not be there, and counting what it would run."""

import dataclasses
import functools
import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental.topologies import get_topology_desc

from lpjax.benchmark._accelerator import hlo
from lpjax.solvers.internal import H100

# What XLA would ask the card, from its data sheet.
_LIMITS = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "memory_bandwidth": int(H100.bandwidth),
    "device_memory_size": 84_942_979_072,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    **{f"block_dim_limit_{x}": 2**n - 1 for x, n in zip("xyz", (31, 16, 16), strict=True)},
    **{f"thread_dim_limit_{x}": n for x, n in zip("xyz", (1024, 1024, 64), strict=True)},
    "cuda_compute_capability": "{ major: 9 }",
    "driver_version": '"13.0.0"',
    "runtime_version": '"12.8.0"',
}
# These change the code inside the kernels alone, which is not counted.
_QUICKLY: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_gpu_disable_gpuasm_optimizations": True,
}
_THUNK = re.compile(r"^( *)(\d+): k(\w+)|^ *(condition|body|\w*branch\w*):", re.MULTILINE)
_ANNOTATION = re.compile(r'profile_annotation: "(.*)"\s+thunk_id: (\d+)')


@dataclasses.dataclass
class Counts:
    """Of one call.

    Attributes:
        operations: kernels and copies on the device.
        submits: what the host hands to the device, which takes a command buffer as one.
        waits: the times that the host needs a value from the device to go on.
        roofline_seconds: the sum of each operation's time at peak arithmetic or peak bandwidth.
    """

    operations: int = 0
    submits: int = 0
    waits: int = 0
    flops: int = 0
    bytes: int = 0
    roofline_seconds: float = 0


class _Thunk(NamedTuple):
    """One entry in the list of work that XLA's runtime goes through."""

    kind: str
    instruction: hlo.Instruction | None
    parts: dict[str, list["_Thunk"]]  # the entries inside it, by their headings


@functools.cache
def h100() -> jax.Device:
    limits = " ".join(f"{name}: {value}" for name, value in _LIMITS.items())
    config = (
        'platform_name: "CUDA" device_description_str: "H100" dnn_version_info { major: 9 } '
        f"gpu_device_info {{ {limits} }}"
    )
    try:
        return get_topology_desc(platform="cuda", target_config=config, topology="1x1x1").devices[0]
    except (NotImplementedError, RuntimeError) as error:
        raise ValueError(
            'Compiling for an H100 needs Linux and the h100 extra: pip install ".[h100]"'
        ) from error


def count(function: Callable[..., Any], arguments: Any, trips: Mapping[str, int]) -> Counts:
    """`trips` are those of the loops that only values end, by their names."""
    place = jax.sharding.SingleDeviceSharding(h100())
    types = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), arguments
    )
    with tempfile.TemporaryDirectory() as folder:
        program = jax.jit(function).lower(*types).compile({"xla_dump_to": folder, **_QUICKLY})
        # The list is written a second time if XLA has put any of it into command buffers.
        sequence = max(Path(folder).glob("*.thunk_sequence*.txt"), key=lambda x: len(x.name))
        (names,) = Path(folder).glob("*.thunk_metadata.txt")
        return tally(program.as_text() or "", sequence.read_text(), names.read_text(), trips)


def tally(program: str, sequence: str, names: str, trips: Mapping[str, int]) -> Counts:
    """From XLA's texts of a program, its thunks and their instructions' names."""
    counts, instructions = Counts(), hlo.instructions(program)
    known = {int(number): instructions.get(name) for name, number in _ANNOTATION.findall(names)}

    def run(thunks: list[_Thunk], times: int, is_buffered: bool) -> None:
        for kind, instruction, parts in thunks:
            if kind in ("CommandBuffer", "Sequential"):
                counts.submits += times * (kind == "CommandBuffer")
                run(parts[""], times, is_buffered or kind == "CommandBuffer")
            elif kind == "While" and instruction:
                if fixed := re.search(r'known_trip_count":\{"n":"(\d+)', instruction.attributes):
                    run(parts["body"], times * int(fixed[1]), is_buffered)
                    continue
                turns = trips[re.findall(r"lpjax_\w+", instruction.attributes)[-1]]
                counts.waits += (times + turns) * (not is_buffered)
                run(parts["condition"], times + turns, is_buffered)
                run(parts["body"], turns, is_buffered)
            elif kind in ("While", "Conditional"):
                raise ValueError("The program has a branch or a loop that cannot be counted.")
            else:
                counts.operations += times
                counts.submits += times * (not is_buffered)
                if instruction:
                    flops, size = times * hlo.flops(instruction), times * hlo.traffic(instruction)
                    counts.flops, counts.bytes = counts.flops + flops, counts.bytes + size
                    counts.roofline_seconds += max(flops / H100.flops, size / H100.bandwidth)

    run(_thunks(sequence, known), 1, False)
    return counts


def _thunks(sequence: str, instructions: Mapping[int, hlo.Instruction | None]) -> list[_Thunk]:
    """Entries are indented by their depth, but the headings between them are not."""
    path = [(-1, root := _Thunk("", None, {"": []}))]
    heading = None
    for indent, number, kind, title in _THUNK.findall(sequence):
        if title:
            heading = title
            continue
        path = [entry for entry in path if entry[0] < len(indent)]
        parts = path[-1][1].parts
        if heading:
            parts[heading], heading = [], None
        thunk = _Thunk(kind, instructions.get(int(number)), {"": []})
        parts[next(reversed(parts))].append(thunk)
        path.append((len(indent), thunk))
    return root.parts[""]
