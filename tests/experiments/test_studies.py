import csv
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import lpjax
from experiments import _study, coarse_rules, convergence, datasets, one_shot, scaling
from lpjax.benchmark._cases import fixed_cycles
from lpjax.solvers._programs import hazards
from lpjax.solvers.internal import core_count


def column(rows, name, **wanted):
    values = [row[name] for row in rows if wanted.items() <= row.items()]
    assert values, f"no row has {wanted}"
    return np.array(values)


def test_convergence_depends_on_the_weights_and_not_on_the_depth(quick):
    rows = quick(convergence)

    def cycles(residual, weights, depth):
        history = column(rows, residual, weights=weights, depth=depth)
        assert history[0] > 1e-6 and history[-1] < 1e-8
        return np.argmax(history < 1e-6)

    for residual in ("forward_residual", "adjoint_residual"):
        shallow, deep = (cycles(residual, "smooth", depth) for depth in (32, 128))
        assert abs(deep - shallow) <= 1
        assert cycles(residual, "independent", 128) >= deep + 2


def test_scaling_measures_where_there_are_cores_and_models_beyond(quick):
    rows = quick(scaling)
    measured = [row for row in rows if row["measured_ms"] != ""]
    assert {row["devices"] for row in measured} == {1, min(2, core_count())}
    assert column(measured, "measured_ms").min() > 0
    assert column(measured, "gradient_error", solver="Serial").max() < 1e-5
    errors = column(measured, "gradient_error", solver="MGRIT")
    assert 0 < errors.max() <= scaling.GRADIENT_ERROR
    np.testing.assert_allclose(errors, errors[0], atol=1e-5)
    for solver in ("Serial", "MGRIT"):
        assert column(rows, "devices", solver=solver).tolist() == [2**n for n in range(11)]
        assert column(rows, "modelled_ms", solver=solver).min() > 0


def test_the_break_even_point_is_against_one_serial_device():
    times = {"Serial": [10, 20, 20, 20], "MGRIT": [30, 15, 8, 5]}
    rows = [
        {"depth": 64, "devices": 2**n, "solver": solver, "modelled_ms": ms}
        for solver, series in times.items()
        for n, ms in enumerate(series)
    ]
    assert list(*(row.values() for row in scaling.summarise(rows))) == [64, 4, 2, 8]


def test_a_warm_start_rescues_one_cycle(quick):
    rows = quick(one_shot)
    serial, warm, cold = (
        column(rows, "accuracy", method=method)[-1]
        for method in ("serial", "inject x1, warm", "inject x1, cold")
    )
    assert serial > 0.85
    assert warm > serial - 0.05
    assert cold < warm - 0.1
    steps, evaluations, path = (
        column(rows, name, method="serial") for name in ("step", "evaluations", "critical_path")
    )
    assert (evaluations == 2 * one_shot.QUICK.depth * steps).all()
    assert (column(rows, "evaluations", method="inject x1, warm") > 2 * evaluations).all()
    assert (column(rows, "critical_path", method="inject x1, warm") < path).all()


@pytest.mark.parametrize("rule", ["inject", "sum"])
def test_counted_work_is_the_work_that_a_solve_does(rule, monkeypatch):
    calls = []
    # A body with a callback would otherwise run serially.
    monkeypatch.setattr(hazards, "_FOREIGN", ())

    def step(p, u, dt):
        p = jax.pure_callback(lambda p, _: calls.append(None) or p, p, p, u)
        return u + dt * jnp.tanh(p * u)

    solver = fixed_cycles(1, coarse=rule, levels=3, vectorize=False)
    solve = jax.jit(lambda guess: lpjax.solve(step, jnp.ones(32), 1.0, solver=solver, guess=guess))
    guess = None
    for warm in (False, True):
        calls.clear()
        guess = jax.block_until_ready(solve(guess))
        assert 2 * len(calls) == one_shot.gradient_work(solver, 32, warm).evaluations


@pytest.mark.parametrize(
    ("name", "floor"), [("peaks", 0.8), ("indian_pines", 0.7), ("images", 0.5)]
)
def test_mgrit_trains_as_well_as_the_serial_sweep(quick, name, floor):
    try:
        datasets.load(name, depth=1, images=None)
    except FileNotFoundError as error:
        pytest.skip(str(error))
    rows = quick(datasets, "--data", name)
    serial, mgrit = (column(rows, "accuracy", solver=s)[-1] for s in ("serial", "sum to 1e-2"))
    assert mgrit > floor
    assert mgrit == pytest.approx(serial, abs=0.03)
    assert column(rows, "mean_forward_cycles", solver="sum to 1e-2")[-1] > 0.5


def test_missing_images_stop_the_study_before_any_training(tmp_path):
    with pytest.raises(SystemExit, match=r"nowhere is not a folder"):
        datasets.main(["--out", str(tmp_path), "--data", "peaks", "images", "--images", "nowhere"])
    assert not any(tmp_path.iterdir())


def test_sum_gives_the_best_gradient_and_training_makes_it_worse(quick):
    rows = quick(coarse_rules)
    best = column(rows, "gradient_error", rule="sum")
    for rule in ("mean", "inject", "identity"):
        assert (best < column(rows, "gradient_error", rule=rule)).all()
    fresh, trained = (column(rows, "gradient_error", rule="sum", step=step) for step in (0, 100))
    assert len(set(fresh)) == 2
    assert (trained > 3 * fresh).all()


@pytest.mark.parametrize(("flags", "seeds"), [([], [0, 1, 2]), (["--seed", "4", "7"], [4, 7])])
def test_a_comparison_keeps_the_value_of_every_seed(tmp_path, capsys, flags, seeds):
    options = _study.parser("", seeded=True).parse_args(["--out", str(tmp_path), *flags])

    def measure(seed):
        return [{"method": "a", "score": 10 + seed}, {"method": "b", "score": 5}]

    _study.over_seeds("toy", options, measure, list, lambda rows: Figure())
    printed = capsys.readouterr().out
    assert re.search(f"a +{', '.join(str(10 + seed) for seed in seeds)}\n.* b +5\n", printed)
    with open(tmp_path / "toy.csv") as file:
        scores = [(int(row["seed"]), int(row["score"])) for row in csv.DictReader(file)]
    assert scores == [(seed, score) for seed in seeds for score in (10 + seed, 5)]


def test_a_bad_folder_is_refused_before_the_study(tmp_path, capsys):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit):
        convergence.main(["--out", str(tmp_path / "file")])
    assert "cannot make" in capsys.readouterr().err
