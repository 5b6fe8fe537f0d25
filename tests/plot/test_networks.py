"""The pictures of networks: training curves, decision regions and plans."""

import io

import numpy as np
import pytest

import lpjax
from lpjax import plot
from lpjax.data import Examples
from lpjax.solvers._api.plan import Estimate, Forecast
from lpjax.training import Record, Trained

HISTORY = [
    Record(1, 0.1, 20.0, 0.25, 1, 1e-3, True, 2, 2e-3, True),
    Record(2, 0.2, 1.0, 0.5, 3, 0.5, False, 4, 4e-3, True, 1.5, 0.4),
]
NO_CYCLES = {"forward_cycles": 0, "forward_residual": 0.0, "forward_converged": True}
EXACT = {"adjoint_cycles": 0, "adjoint_residual": 0.0}
POINTS = Examples(np.array([[0, 10], [4, 10], [0, 12], [3, 11]]), np.array([0, 1, 2, 4]))


def curves(figure):
    return {ax.get_title(): [line.get_xydata().tolist() for line in ax.lines] for ax in figure.axes}


def test_training_curves_hold_every_column():
    assert curves(plot.training_curves(Trained(None, HISTORY, {}))) == {
        "loss": [[[1, 20], [2, 1]], [[2, 1.5]]],
        "accuracy": [[[1, 0.25], [2, 0.5]], [[2, 0.4]]],
        "forward cycles": [[[1, 1]], [[2, 3]]],
        "forward residual": [[[1, 1e-3]], [[2, 0.5]]],
        "adjoint cycles": [[[1, 2], [2, 4]], []],
        "adjoint residual": [[[1, 2e-3], [2, 4e-3]], []],
    }


def test_several_runs_are_told_apart():
    figure = plot.training_curves({"long": HISTORY, "_short": HISTORY[:1]})
    assert curves(figure)["loss"][2:] == [[[1, 20]], []]
    legend, lines = figure.legends[0], figure.axes[0].lines
    assert [text.get_text() for text in legend.texts][:2] == ["long", "_short"]
    colours = [tuple(line.get_color()) for line in (*legend.legend_handles[:2], *lines[::2])]
    assert colours[:2] == colours[2:] and colours[0] != colours[1]


def test_long_labels_stay_inside_the_figure():
    figure = plot.training_curves({f"solver.rtol=1e-{n}, depth=64": HISTORY for n in range(5)})
    assert figure.legends[0].get_window_extent().width < figure.bbox.width
    assert len(figure.legends) == 1 and len(figure.legends[0].texts) == 9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("changes", "panels"),
    [
        ({"accuracy": None, "validation_accuracy": None, **EXACT}, 5),
        ({"loss": float("nan"), **NO_CYCLES, **EXACT}, 2),
        ({"accuracy": None, "loss": 0.0, **NO_CYCLES, **EXACT}, 1),
    ],
)
def test_panels_with_nothing_to_show_are_left_out(changes, panels):
    figure = plot.training_curves([record._replace(**changes) for record in HISTORY])
    assert len(figure.axes) == panels
    assert ("accuracy" in curves(figure)) == ("accuracy" not in changes)
    figure.savefig(io.BytesIO(), dpi=30)


def quadrant(points):
    x, y = np.asarray(points).T
    return (x > 1) + 2 * (y > 11.5)


@pytest.mark.parametrize("predict", [quadrant, lambda points: np.eye(4)[quadrant(points)]])
def test_regions_lie_where_the_model_puts_them(predict):
    ax = plot.decision_regions(predict, POINTS).axes[0]
    image, dots = ax.images[0], ax.collections[0]
    left, right, bottom, top = image.get_extent()
    assert image.origin == "lower" and left < 0 < 4 < right and bottom < 10 < 12 < top
    for point in [(0.95, 11.45), (1.05, 11.45), (0.95, 11.55), (4, 12)]:
        column, row = (200 * (np.array(point) - (left, bottom)) / (4.4, 2.2)).astype(int)
        assert image.get_array()[row, column] == quadrant(point)
    np.testing.assert_array_equal(dots.get_offsets(), POINTS.inputs)
    # A region is a tint of its class' dots.
    tints = image.to_rgba(POINTS.labels[None])[0]
    np.testing.assert_allclose(1 - tints, 0.3 * (1 - dots.get_facecolors()), atol=1e-12)
    assert [text.get_text() for text in ax.get_legend().texts] == ["0", "1", "2", "3", "4"]


def plan(converged=True):
    def forecast(n):
        mgrit = Estimate(0.04 / n, 8 * 2**20 // n) if converged else None
        return Forecast(n, Estimate(0.01 + n / 1000, 2**20), Estimate(0.01 / n, 2**21), mgrit)

    return lpjax.Plan(1e-3, {"sum": (1, 1) if converged else None}, (forecast(1), forecast(4)))


def test_scaling_draws_the_forecasts_and_calls_them_modelled():
    ax = plot.scaling(plan()).axes[0]
    expected = {"Serial": [11, 14], "Pipeline": [10, 2.5], "MGRIT": [40, 10]}
    for line, (name, times) in zip(ax.lines, expected.items(), strict=False):
        assert line.get_label() == name and list(line.get_xdata()) == [1, 4]
        np.testing.assert_allclose(line.get_ydata(), times)
    np.testing.assert_allclose(ax.lines[3].get_ydata(), 11)
    assert "modelled" in ax.get_ylabel() and "not measured" in ax.get_title()

    lines = plot.scaling(plan(converged=False), quantity="memory").axes[0].lines
    assert {line.get_label(): list(line.get_ydata()) for line in lines} == {
        "Serial": [1, 1],
        "Pipeline": [2, 2],
        "MGRIT (did not converge)": [],
    }


WIDE = Examples(np.ones((2, 3)), np.zeros(2, int))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.training_curves([]), "no steps"),
        (lambda: plot.training_curves([HISTORY, HISTORY]), "dictionary of those by label"),
        (lambda: plot.training_curves("runs/mine"), "result of training.train"),
        (lambda: plot.decision_regions({}, POINTS), "predict must be a function"),
        (lambda: plot.decision_regions(quadrant, POINTS.inputs), "must be a data.Examples"),
        (lambda: plot.decision_regions(quadrant, WIDE), r"'classes' and \(2, 3\)"),
        (lambda: plot.decision_regions(lambda x: (x, {}), POINTS), r"take the outputs with \[0\]"),
        (lambda: plot.decision_regions(lambda x: np.asarray(x)[:, :1], POINTS), "For one logit"),
        (lambda: plot.decision_regions(lambda x: np.asarray(x) * np.nan, POINTS), "returned NaN"),
        (lambda: plot.scaling(lpjax.plan), "result of lpjax.plan"),
        (lambda: plot.scaling(plan(), quantity="speed"), "unknown quantity 'speed'"),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw()
