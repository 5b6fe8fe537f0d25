"""The pictures of solves: residuals, errors and trajectories."""

import dataclasses
import io
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh
from matplotlib.figure import Figure
from matplotlib.image import imread

import lpjax
from lpjax import plot

WEIGHTS = np.random.default_rng(0).normal(size=(18, 2, 2))
U0 = np.array([[1.0, -0.5], [0.2, 0.3]])


def step(w, u, dt):
    return u + dt * jnp.tanh(u @ w)


def solved(sizes, converged=True, residual=0.0, states=None):
    history = np.append(sizes, [np.nan] * 3)
    facts = np.int32(len(sizes)), history, np.float64(residual), np.bool_(converged)
    return lpjax.Solution(U0, states, *facts, None, 0, 18)


def lines(figure):
    return {line.get_label(): line.get_xydata().tolist() for line in figure.axes[0].lines}


def test_residuals_are_drawn_by_cycle_and_label():
    results = {
        "good": solved([0.5, 0.01]),
        2: solved([0.9], converged=False),
        "warm": solved([], residual=1e-4),
        "serial": solved([]),
    }
    figure = plot.residuals(results)
    assert lines(figure) == {
        "good": [[1, 0.5], [2, 0.01]],
        "2 (not converged)": [[1, 0.9]],
        "warm": [[0, 1e-4]],
        "serial (no cycles)": [],
    }
    assert figure.axes[0].get_yscale() == "log"


def test_residuals_of_every_pass_of_a_gradient():
    passes = (solved([0.1]), solved([0.2])), (solved([0.3]), solved([0.4]))
    assert lines(plot.residuals(lpjax.Gradient(0.0, None, None, *passes))) == {
        "forward[0]": [[1, 0.1]],
        "adjoint[0]": [[1, 0.3]],
        "forward[1]": [[1, 0.2]],
        "adjoint[1]": [[1, 0.4]],
    }


@pytest.mark.filterwarnings("error")
def test_residuals_off_the_scale_are_marked_on_its_edges():
    figure = plot.residuals(solved([np.inf, np.nan, 0.0]))
    marks = {line.get_marker(): line.get_xydata().tolist() for line in figure.axes[0].lines[1:]}
    assert marks == {"x": [[1, 1], [2, 1]], "v": [[3, 0]]}
    figure.savefig(io.BytesIO())


def test_a_figure_shows_as_an_image_and_leaves_pyplot_alone():
    had_pyplot = "matplotlib.pyplot" in sys.modules
    figure = plot.residuals(solved([0.5, 0.01]))
    assert imread(io.BytesIO(figure._repr_png_())).std() > 0
    assert figure.canvas.manager is None and ("matplotlib.pyplot" in sys.modules) == had_pyplot


def test_given_axes_are_drawn_into():
    figure = Figure()
    left, right = figure.subfigures(1, 2)[0].subplots(1, 2)
    assert plot.residuals(solved([0.5]), ax=right) is figure
    assert (len(left.lines), len(right.lines)) == (0, 1)


def parareal_errors(cycles, factor, dt):
    """Two-level MGRIT with the "inject" rule, in NumPy."""

    def sweep(u, first, count):
        states = [u]
        for w in WEIGHTS[first : first + count]:
            states.append(states[-1] + dt * np.tanh(states[-1] @ w))
        return states

    def coarse(u, n):
        return u + factor * dt * np.tanh(u @ WEIGHTS[n])

    exact, starts = np.array(sweep(U0, 0, len(WEIGHTS))), range(0, len(WEIGHTS), factor)
    missed, errors = dict.fromkeys(starts, 0), []
    for _ in range(cycles + 1):
        u, states = U0, []
        for n in starts:
            fine = sweep(u, n, factor)
            states += fine[:factor]
            u, missed[n] = coarse(u, n) + missed[n], fine[-1] - coarse(u, n)
        errors.append(np.linalg.norm(states - exact, axis=(1, 2)))
    return errors / np.linalg.norm(exact, axis=(1, 2))


@pytest.mark.parametrize("devices", [1, 2])
def test_layer_errors_are_those_of_plain_cycles(devices):
    mesh = Mesh(jax.devices()[:2], ("layers",)) if devices > 1 else None
    solver = lpjax.MGRIT(4, 2, "inject", 1, atol=1.0, on_failure="raise", mesh=mesh)
    figure = plot.layer_errors(step, WEIGHTS, U0, t_final=3.0, solver=solver, cycles=3)
    drawn, expected = figure.axes[0].images[0].get_array(), parareal_errors(3, 4, 3 / 18)
    assert expected[-1].max() > 1e-6
    np.testing.assert_allclose(drawn.filled(np.nan), expected, atol=1e-13)


@pytest.mark.parametrize(("keep", "worst"), [(0.99, 1), (None, 0)])  # A plain sum is run apart.
def test_layer_errors_on_three_levels_take_the_worst_leaf_of_an_unbroken_solve(keep, worst):
    def faded(v):
        return keep * v if keep else v

    def paired(w, state, dt):
        return step(w, state[0], dt), faded(state[1]) + dt * 1e-9 * state[0] ** 2, state[2] + 1

    u0 = U0, np.zeros((2, 2)), np.int32(0)
    solver = lpjax.MGRIT((2, 2), max_iterations=2, rtol=0, on_failure="ignore")
    arguments, times = (paired, WEIGHTS, u0), np.linspace(0, 2, 19) ** 2
    figure = plot.layer_errors(*arguments, times=times, solver=solver, cycles=2)

    ours = lpjax.solve(*arguments, times=times, solver=solver, save_states=True).states
    exact = [u0[:2]]
    for w, dt in zip(WEIGHTS, np.diff(times), strict=True):
        u, v = exact[-1]
        exact.append((u + dt * np.tanh(u @ w), faded(v) + dt * 1e-9 * u**2))
    exact, ours = np.array(exact)[1:], np.stack(ours[:2], axis=1)[1:]
    errors = np.linalg.norm(ours - exact, axis=(2, 3)) / np.linalg.norm(exact, axis=(2, 3))
    assert set(errors[8:].argmax(axis=1)) >= {worst} and errors.max() > 1e-6
    drawn = figure.axes[0].images[0].get_array().filled(np.nan)
    np.testing.assert_allclose(drawn[2], [0, *errors.max(axis=1)], atol=1e-13)


def test_layer_errors_tell_overflow_from_the_exact_first_interval():
    def stiff(w, u, dt):  # Stable in short steps only.
        return u - 0.3 * dt * u**3

    solver = lpjax.MGRIT(levels=2, coarse="inject")
    ax = plot.layer_errors(stiff, np.ones(64), np.full(2, 2.0), solver=solver, cycles=0).axes[0]
    (errors,) = ax.images[0].get_array()
    assert errors[:4].max() < 1e-15 and errors[4] > 1 and errors.mask[-1]
    assert ax.get_legend().texts[0].get_text() == "not finite"


def test_layer_errors_need_finite_states():
    with pytest.raises(ValueError, match="serial sweep's states are not finite"):
        plot.layer_errors(lambda w, u, dt: u / w, np.zeros(4), U0, cycles=0)


def test_trajectories_against_the_layer_and_in_a_plane():
    states = np.random.default_rng(0).normal(size=(5, 3, 2, 2))
    ax = plot.trajectories(solved([], states=states), [1, 0, 1], features=3).axes[0]
    paths, colours = np.array(ax.collections[0].get_segments()), ax.collections[0].get_colors()
    np.testing.assert_array_equal(paths[..., 0], [range(5)] * 3)
    np.testing.assert_array_equal(paths[..., 1], states[:, :, 1, 1].T)
    assert (colours[0] == colours[2]).all() and (colours[0] != colours[1]).any()
    assert [text.get_text() for text in ax.get_legend().texts] == ["0", "1"]

    lines, ends = plot.trajectories(states, features=(2, 0)).axes[0].collections
    np.testing.assert_array_equal(lines.get_segments()[1], states[:, 1, ::-1, 0])
    np.testing.assert_array_equal(ends.get_offsets(), states[-1, :, ::-1, 0])


STATES = np.ones((5, 3, 2))
BATCH = dataclasses.replace(solved([0.5]), iterations=np.ones(3, int))
RELAXED = lpjax.MGRIT(final_relaxation=True)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.residuals([solved([0.5])]), "a dictionary of them by label, not list"),
        (lambda: plot.residuals({}), "results is empty"),
        (lambda: plot.residuals(solved([])), "pass solver=lpjax.MGRIT"),
        (lambda: plot.residuals(BATCH), "batch of 3 solutions"),
        (lambda: jax.eval_shape(plot.residuals, solved([0.5])), "no values under jit"),
        (lambda: plot.residuals(solved([0.5]), ax=Figure()), "one matplotlib Axes, not Figure"),
        (lambda: plot.layer_errors(step, WEIGHTS, U0, solver=lpjax.Auto()), "must be an lpjax.MG"),
        (lambda: plot.layer_errors(step, WEIGHTS, U0, solver=RELAXED), "no part of a cycle"),
        (lambda: plot.layer_errors(step, WEIGHTS, U0, cycles=-1), "cycles must be an integer"),
        (lambda: plot.layer_errors(lambda w, u, dt: u, WEIGHTS, np.int32(1)), "holds no floats"),
        (lambda: plot.trajectories(solved([])), "save_states=True"),
        (lambda: plot.trajectories(solved([], states={"x": STATES})), "Pass the leaf"),
        (lambda: plot.trajectories({"x": STATES}), "array of real numbers, not dict"),
        (lambda: plot.trajectories(STATES[:, :0]), "needs a shape"),
        (lambda: plot.trajectories(STATES, features=2), "below 2"),
        (lambda: plot.trajectories(STATES, features=(0, 1, 1)), "one index or a pair"),
        (lambda: plot.trajectories(STATES, [0, 1]), r"labels of shape \(3,\)"),
        (lambda: plot.trajectories(STATES, [0, 1, 0.5]), "labels must be integers"),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw()
