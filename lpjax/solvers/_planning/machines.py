"""The device that a solve is planned for, and how fast it is."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import jax
from jax.sharding import Mesh

from lpjax.solvers._core import options
from lpjax.solvers._planning import calibration
from lpjax.solvers._programs.workload import Workload


class Machine(NamedTuple):
    """Figures for one device, in seconds, operations and bytes.

    Attributes:
        step_latency: the time of one tiny layer in a loop, which is about three kernels.
        flops: of float32 products at full precision.
    """

    step_latency: float
    flops: float
    bandwidth: float
    message_latency: float
    link_bandwidth: float


class Device(NamedTuple):
    platform: str
    kind: str = ""


# These give the forward time of the benchmark's dense cases to within a factor of two.
CPU = Machine(1e-7, 4e10, 1e10, 2e-5, 5e9)
# Typical of a data-centre GPU. Not measured.
ACCELERATOR = Machine(1e-5, 2e13, 1e12, 2e-5, 5e10)
# Peak figures from its data sheet, with latencies that others have reported.
H100 = Machine(1e-5, 6.7e13, 3.35e12, 2e-5, 4.5e11)
TARGETS = {"cpu": Device("cpu"), "h100": Device("gpu", "h100")}

# Unlike a context variable, this keeps `jit` from reusing what it traced for another target.
_named = jax.make_user_context(None)


@contextlib.contextmanager
def planning_for(target: str) -> Iterator[None]:
    """Solves that are traced in here are planned for one of `TARGETS`, wherever they run."""
    with _named(TARGETS[options.one_of("target", target, TARGETS)]):
        yield


def is_named() -> bool:
    return _named.value is not None


def expected_device(mesh: Mesh | None) -> Device:
    """Where a solve that is being traced is likely to run."""
    device = jax.default_device.value if mesh is None else mesh.devices.flat[0]
    if device is None or isinstance(device, str):  # `jax.default_device` also takes a platform
        device = jax.devices(device)[0]
    return _named.value or Device(device.platform, device.device_kind)


def machine(workload: Workload) -> Machine:
    """Measured figures for an accelerator that is attached, and otherwise fixed ones."""
    if workload.platform == "cpu":
        return CPU
    fixed = H100 if workload.device_kind == "h100" else ACCELERATOR
    return fixed._replace(**measured(workload))


def measured(workload: Workload) -> calibration.Figures:
    # The choices on a CPU were tuned by timing, with the fixed figures.
    if workload.platform == "cpu":
        return {}
    return calibration.figures(workload.platform, workload.device_kind, workload.devices > 1)
