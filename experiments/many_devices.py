"""Coarse rules on 32 devices, by counted steps, and what rounded borders do to the residual."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import AxisType, Mesh
from matplotlib.figure import Figure

import lpjax
from experiments import _study
from experiments._skewed import skewed_final, skewed_pass
from experiments._study import Row
from lpjax.benchmark.internal import T_FINAL, Network, Params, fixed_cycles, loss, misfit
from lpjax.cli.internal import split_cpu
from lpjax.solvers.internal import Tally, Trials, mgrit_pass, relative_error, serial_pass

GRADIENT_ERROR = 1e-2
RTOL = 1e-3


@dataclasses.dataclass(frozen=True)
class Trained:
    """A network of `devices` intervals of `devices` layers, at one input."""

    network: Network
    mesh: Mesh
    params: Params
    seed: int

    @property
    def u0(self) -> jax.Array:
        return self.network.inputs(seed=self.seed)

    def gradient(self, solver: lpjax.Solver, adjoint: lpjax.Solver) -> lpjax.Gradient:
        def misfit_of(params: Params, solve: Any) -> jax.Array:
            options = {"t_final": T_FINAL, "solver": solver, "adjoint": adjoint}
            return misfit(solve(self.network.step, params, self.u0, **options).final, self.u0)

        return jax.jit(lpjax.value_and_grad(misfit_of))(self.params)

    def error(self, gradient: lpjax.Gradient) -> float:
        scan = jax.jit(jax.grad(loss(self.network.scanned(1))))
        return relative_error(gradient.grad, scan(self.params, self.u0))

    def row(self, method: str, cycles: Sequence[int], tally: Tally, error: float | None) -> Row:
        return {
            "width": self.network.shape[-1],
            "input": self.seed,
            "method": method,
            "forward_cycles": cycles[0],
            "adjoint_cycles": cycles[1],
            "evaluations": tally.evaluations,
            "speed_up": 2 * self.network.depth / tally.evaluations,
            "messages": tally.messages,
            "layers_dealt": tally.dealt,
            "gradient_error": error,
        }


def rules(case: Trained, names: Sequence[str]) -> list[Row]:
    """Each rule with the fewest cycles that reach the error; "spread" with a tolerance too."""
    network, devices = case.network, case.mesh.size
    trials = Trials(network.step, case.params, case.u0, T_FINAL, lambda u: misfit(u, case.u0))

    def counted(method: str, solvers: Sequence[lpjax.MGRIT]) -> Row:
        result = case.gradient(*solvers)
        cycles = [int(passes[0].iterations) for passes in (result.forward, result.adjoint)]
        forward, adjoint = map(mgrit_pass, solvers, [network.depth] * 2, [devices] * 2, cycles)
        return case.row(method, cycles, forward + adjoint, case.error(result))

    def fixed(rule: str, count: int) -> lpjax.MGRIT:
        return fixed_cycles(count, factor=(devices,), coarse=rule, mesh=case.mesh)

    rows = [case.row("serial", (0, 0), 2 * serial_pass(network.depth, devices), 0.0)]
    for name in (*names, "sum"):
        on_one = dataclasses.replace(fixed(name, 0), mesh=None)
        if (cycles := trials.cycles(on_one, GRADIENT_ERROR)) is None:
            raise RuntimeError(f"{name} did not reach a gradient error of {GRADIENT_ERROR}")
        rows.append(counted(name, [fixed(name, count) for count in cycles]))
    assert cycles is not None

    summed = jax.jit(network.solved(fixed("sum", cycles[0])))(case.params, case.u0)
    skewed = skewed_final(network, case.mesh, cycles[0], case.params, case.u0)
    if not relative_error(skewed, summed) < 1e-4:
        raise RuntimeError("The skewed layout does not have the iterates of the sum rule.")
    tally = skewed_pass(devices, cycles[0]) + skewed_pass(devices, cycles[1])
    checked = lpjax.MGRIT(
        (devices,), coarse="spread", rtol=RTOL, on_failure="raise", mesh=case.mesh
    )
    return [
        *rows,
        case.row("sum, skewed", cycles, tally, None),
        counted("spread", [fixed("spread", count) for count in cycles]),
        counted(f"spread, rtol={RTOL}", [checked] * 2),
    ]


def borders(case: Trained, device_counts: Sequence[int]) -> list[Row]:
    """The residual and the error once more cycles gain nothing."""
    rows = []
    for devices in device_counts:
        mesh = jax.make_mesh((devices,), ("layers",), (AxisType.Auto,))
        for border in (None, "bfloat16", "int8"):
            solver = fixed_cycles(6, factor=(case.mesh.size,), mesh=mesh, border=border)
            result = case.gradient(solver, solver)
            rows.append(
                {
                    "devices": devices,
                    "border": border or "float32",
                    "forward_residual": float(result.forward[0].residual),
                    "adjoint_residual": float(result.adjoint[0].residual),
                    "gradient_error": case.error(result),
                }
            )
    return rows


def plot_rules(rows: Sequence[Row]) -> Figure:
    figure, panels = _study.panels(2, sharey=True)
    first = next(iter(_study.groups(rows, "input").values()))
    for axes, key in zip(panels, ("evaluations", "messages"), strict=True):
        axes.barh(*_study.columns(first[::-1], "method", key))
        axes.set(xlabel=f"{key} on the critical path of a gradient (counted)")
    return figure


def plot_borders(rows: Sequence[Row]) -> Figure:
    figure, panels = _study.panels(2)
    for axes, key in zip(panels, ("forward_residual", "gradient_error"), strict=True):
        for border, group in _study.groups(rows, "border").items():
            axes.semilogy(*_study.columns(group, "devices", key), "o-", label=border)
        axes.set(xlabel="devices", ylabel=key.replace("_", " "))
    panels[0].legend()
    return figure


def main(argv: Sequence[str] | None = None) -> list[Row]:
    options = _study.parser(__doc__).parse_args(argv)
    devices = 4 if options.quick else 32
    split_cpu(devices)
    mesh = jax.make_mesh((devices,), ("layers",), (AxisType.Auto,))
    cases = []
    for width, seeds in ({4: [0]} if options.quick else {16: [0, 1], 64: [2]}).items():
        network = Network(devices**2, (1, width))
        params = network.trained_weights()
        cases += [Trained(network, mesh, params, seed) for seed in seeds]
    others = () if options.quick else ("identity", "inject")
    rows = [row for case in cases for row in rules(case, others)]
    _study.show(rows)
    _study.report("many_devices", rows, plot_rules, options.out)
    if not options.quick:
        _study.show(rounded := borders(cases[0], (2, 8, 32)))
        _study.report("borders", rounded, plot_borders, options.out)
    return rows


if __name__ == "__main__":
    main()
