"""What the benchmark times, on a CPU and on an accelerator."""

import dataclasses
from typing import Any

import jax
from jax.sharding import AxisType

from lpjax.benchmark._blocks import attention_step, mlp_step, relu_step
from lpjax.benchmark._measure import Case
from lpjax.benchmark._networks import Network, library_conv_step, plain_conv_step
from lpjax.solvers import MGRIT, Auto, Pipeline, Serial, Solver

PEAKS = Network(256, (5000, 8), "float64")
WIDE = Network(1024, (32, 64))
NARROW = Network(4096, (1, 8))
CONV = Network(32, (32, 28, 28, 8), step=plain_conv_step)

_EXACT: dict[str, Solver] = {"Serial": Serial(), "Auto": Auto()}


def fixed_cycles(count: int, **options: Any) -> MGRIT:
    return MGRIT(max_iterations=count, rtol=0, on_failure="ignore", **options)


# The settings that LayerParallelLearning, the C++ reference code, is timed with.
REFERENCE = fixed_cycles(2, levels=3, coarse="inject", relaxation=("F", "FCF"))


def suite(name: str) -> dict[str, Case]:
    """The cases of one suite, by their names."""
    suites = {"standard": cases, "shapes": shape_cases, "scaling": scaling_cases}
    return {case.name: case for case in suites[name]()}


def cases() -> list[Case]:
    """The standard cases for JAX's default back end."""
    return _cpu_cases() if jax.default_backend() == "cpu" else accelerator_cases()


def _cpu_cases() -> list[Case]:
    peaks: dict[str, Solver] = {"MGRIT, 2 inject cycles": REFERENCE}
    if jax.device_count() > 1:
        mesh = jax.make_mesh((2,), ("layers",), (AxisType.Auto,))
        peaks["  on 2 devices"] = dataclasses.replace(REFERENCE, mesh=mesh)
        peaks["Pipeline(8) on 2 devices"] = Pipeline(8, mesh)
        peaks["Auto on 2 devices"] = Auto(mesh)
    wide: dict[str, Solver] = {
        "Serial, recompute": Serial(recompute=True),
        "MGRIT, rtol=1e-4": MGRIT(rtol=1e-4, levels=3),
        "  recompute, factor 16": MGRIT(16, rtol=1e-4, recompute=True),
    }
    narrow: dict[str, Solver] = {
        "MGRIT, 2 identity cycles": fixed_cycles(2, factor=16, levels=2, coarse="identity"),
        "MGRIT, rtol=1e-4": MGRIT(rtol=1e-4, levels=3),
    }
    conv = _EXACT | {"MGRIT, 2 inject cycles": fixed_cycles(2, coarse="inject")}
    return [
        Case("peaks", PEAKS, _EXACT | peaks, unrolls=(1, 4)),
        Case("wide", WIDE, _EXACT | wide),
        Case("narrow", NARROW, _EXACT | narrow),
        Case("conv", CONV, conv, unrolls=(1, 4)),
        Case("convstep", dataclasses.replace(CONV, step=library_conv_step), conv, unrolls=(1, 4)),
    ]


def accelerator_cases() -> list[Case]:
    solvers = _EXACT | {
        "MGRIT, factor 8": MGRIT(8, rtol=1e-5),
        "MGRIT, factor 16": MGRIT(16, rtol=1e-5),
    }
    unrolls = 1, 8, 32
    return [
        Case("narrow", NARROW, solvers, unrolls),
        Case("small", Network(4096, (32, 32)), solvers, unrolls),
        Case("deep-narrow", Network(65536, (1, 8), trainer=Auto()), solvers, unrolls),
        Case("deep", Network(65536, (8, 16), trainer=Auto()), solvers, unrolls),
        Case("wide", Network(1024, (256, 256)), solvers, unrolls, trained=False),
    ]


def shape_cases() -> list[Case]:
    """`Auto` against the scan, on shapes and steps that the standard cases lack."""
    networks = {
        "shallow": Network(6, (64, 64)),
        "prime": Network(509, (64, 32)),
        "small": Network(1024, (8, 16)),
        "medium": Network(1024, (32, 16)),
        "one-row": Network(251, (1, 256)),
        "large": Network(32, (256, 512)),
        "relu": Network(128, (128, 128), step=relu_step),
        "mlp": Network(64, (128, 128), step=mlp_step),
        "tiny-mlp": Network(512, (4, 16), step=mlp_step),
        "attention": Network(24, (8, 64, 64), step=attention_step),
    }
    return [Case(name, net, {"Auto": Auto()}, trained=False) for name, net in networks.items()]


def scaling_cases() -> list[Case]:
    """The same layers at ten times the depth or the batch, and a network of 100,000."""
    solvers: dict[str, Solver] = {
        "Serial": Serial(),
        "MGRIT, 1 sum cycle": fixed_cycles(1, levels=3),
    }
    networks = {
        "base": Network(1024, (100, 16)),
        "depth-x10": Network(10240, (100, 16)),
        "batch-x10": Network(1024, (1000, 16)),
        "10k-layers": Network(10_000, (1, 8)),
        "100k-layers": Network(100_000, (1, 8)),
    }
    return [Case(name, net, solvers, (1, 4), trained=False) for name, net in networks.items()]
