import shutil
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh

from lpjax import MGRIT, Serial, data, layers, models, training
from lpjax.training._multilevel._hierarchy import hierarchy

PEAKS = data.peaks(train_size=100, validation_size=50)
QUIET = {"progress": False}


def network(depth, width=6):
    opening, step = layers.Dense(width, "tanh"), layers.DenseStep("tanh")
    return models.ResNet(opening, step, layers.Classifier(5), depth, t_final=2.0)


def random_weights(depth):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: network(depth).init(jax.random.key(0), (2,)))
    return jax.tree.map(lambda x: 0.4 * rng.normal(size=x.shape), shapes)


@jax.jit
@jax.value_and_grad
def plain_loss(params):
    def layer(u, p):
        return jnp.tanh(u @ p["w"] + p["b"])

    dt, u = 2.0 / len(params["layers"]["b"]), layer(PEAKS.train.inputs, params["opening"])
    u, _ = jax.lax.scan(lambda u, p: (u + dt * layer(u, p), None), u, params["layers"])
    logits = u @ params["head"]["w"] + params["head"]["b"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, PEAKS.train.labels).mean()


def in_depth(matrix, tree):
    return tree | {"layers": jax.tree.map(lambda x: np.tensordot(matrix, x, 1), tree["layers"])}


def moved(params, size, direction):
    return jax.tree.map(lambda x, d: np.asarray(x) + size * np.asarray(d), params, direction)


def assert_close(ours, expected):
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-12), ours, expected)


LINEAR = np.array([[1, 0], [0.75, 0.25], [0.25, 0.75], [0, 1]])
RATE = 0.05


def test_coarse_levels_start_from_the_restricted_fine_gradient():
    """So one coarse step, however far down, is the fine gradient restricted and refined."""
    params = random_weights(4)
    options = {"smoothing": (0, 0), "coarse_steps": 1, "interpolation": "linear", "params": params}
    ours, _ = training.mg_opt(
        network, PEAKS, optax.sgd(RATE), depths=(1, 2, 4), steps=1, **options, **QUIET
    )
    refinement = LINEAR @ np.ones((2, 1))
    direction = in_depth(refinement @ refinement.T, plain_loss(params)[1])
    assert_close(ours, moved(params, -RATE, direction))


def test_a_cycle_by_mgrit_on_two_devices_is_the_textbooks():
    def descend(params, tilt=None):
        params = moved(params, -RATE, plain_loss(params)[1])
        return params if tilt is None else moved(params, RATE, tilt)

    refinement = np.kron(np.eye(2), np.ones((2, 1)))
    smoothed = descend(random_weights(4))
    start = in_depth(refinement.T / 2, smoothed)
    tilt = moved(plain_loss(start)[1], -1, in_depth(refinement.T, plain_loss(smoothed)[1]))
    change = moved(descend(descend(start, tilt), tilt), -1, start)
    corrected = moved(smoothed, 1, in_depth(refinement, change))

    solver = MGRIT(2, levels=2, on_failure="raise", mesh=Mesh(jax.devices()[:2], ("layers",)))
    seen = []
    options = {"solver": solver, "adjoint": Serial(), "on_correction": seen.append, **QUIET}
    ours, (record,) = training.mg_opt(
        network, PEAKS, optax.sgd(RATE), depths=(2, 4), steps=1, params=random_weights(4), **options
    )
    assert_close(ours, descend(corrected))
    np.testing.assert_allclose(seen, [(4, 1, 1, plain_loss(smoothed)[0], plain_loss(corrected)[0])])
    assert record.loss == pytest.approx(plain_loss(random_weights(4))[0])
    assert record.forward_cycles > 0 and not ours["layers"]["w"].sharding.is_fully_replicated


def test_corrections_never_raise_the_loss_however_bad_the_coarse_steps():
    rates = jnp.array([20, jnp.inf, -0.1, 1e4, 2, 0.01])
    seen = []
    params, history = training.mg_opt(
        network,
        PEAKS,
        optax.sgd(lambda count: rates[count]),
        depths=(2, 4),
        steps=len(rates),
        smoothing=(0, 0),
        coarse_steps=1,
        params=random_weights(4),
        on_correction=seen.append,
        **QUIET,
    )
    falls = -np.diff([*(record.loss for record in history), plain_loss(params)[0]])
    sizes = np.array([correction.step_size for correction in seen])
    assert 0 < sizes[0] < 1 and sizes[-1] == 1 and not sizes[1:4].any()
    assert (falls[sizes > 0] > 0).all() and not falls[sizes == 0].any()


def normalised(depth):
    block = models.Sequential(layers.BatchNorm(), layers.Dropout(keep=0.9))
    return models.Sequential(models.Stack(block, depth, 1.0), layers.Classifier(5))


def counts(trained):
    paths = jax.tree.leaves_with_path(trained.state)
    return [leaf.ravel().tolist() for path, leaf in paths if path[-1].key == "count"]


def test_nested_iteration_carries_weights_statistics_and_history_on(tmp_path):
    asked = []

    def optimizer(steps):
        asked.append(steps)
        return optax.sgd(0.1) if steps == 2 else optax.set_to_zero()

    def go(depths=(1, 3), steps=(2, 1)):
        options = {"depths": depths, "steps": steps, "run": training.Run(tmp_path, resume=True)}
        return training.nested_iteration(normalised, PEAKS, optimizer, **options, **QUIET)

    trained, resumed = go(), go()
    assert asked == [2, 1, 1] and [record.step for record in resumed.history] == [3]
    chex.assert_trees_all_equal((resumed.params, resumed.state), (trained.params, trained.state))
    assert counts(trained) == [[3, 3, 3]]
    steps, seconds, validated = zip(
        *((r.step, r.seconds, r.validation_loss is not None) for r in trained.history), strict=True
    )
    assert (steps, validated) == ((1, 2, 3), (False, True, True)) and min(np.diff(seconds)) > 0
    assert len((tmp_path / "metrics.csv").read_text().splitlines()) == 2  # The last stage only.
    (stack,) = jax.tree.leaves(trained.params[normalised(3).names[0]])
    assert len(stack) == 3 and (stack == stack[0]).all() and (stack[0, 0] != 1).all()
    with pytest.warns(UserWarning, match=r"depths=\[1\], not \[2\], and steps=\[2\], not \[50\]"):
        assert [record.step for record in go((2, 3), (50, 1)).history] == [3]


def test_mg_opt_takes_statistics_and_an_optimiser_with_a_line_search():
    optimizer = training.steepest_descent()
    options = {"batch_size": 50, "smoothing": (0, 1), "validate_every": 3, **QUIET}
    trained = training.mg_opt(normalised, PEAKS, optimizer, depths=(1, 2), steps=5, **options)
    assert counts(trained) == [[2, 2]]  # One for each cycle since the validation.
    assert trained.history[-1].loss < 0.8 * trained.history[0].loss


def test_mg_opt_resumes_with_every_levels_optimiser(tmp_path):
    asked = []

    def optimizer(updates):
        asked.append(updates)
        return optax.sgd(RATE, momentum=0.9)

    def go():
        options = {"solver": Serial(), "smoothing": (1, 0)}
        options |= {"steps": 2, "checkpoint_every": 1, "run": training.Run(tmp_path, resume=True)}
        return training.mg_opt(network, PEAKS, optimizer, depths=(1, 2), **options, **QUIET)

    whole = go()
    shutil.rmtree(tmp_path / "checkpoints" / "2")
    resumed = go()
    chex.assert_trees_all_equal(resumed.params, whole.params)
    assert [record[2:] for record in resumed.history] == [record[2:] for record in whole.history]
    assert resumed.history[0] == whole.history[0] and asked[:2] == [2, 4]


def test_warm_starts_carry_the_solve_on_from_cycle_to_cycle():
    solver = MGRIT(2, levels=2, max_iterations=1, rtol=0, on_failure="ignore")
    options = {"solver": solver, "adjoint": Serial(), "warm_start": True, "smoothing": (0, 0)}
    _, (cold, warm) = training.mg_opt(
        network, PEAKS, optax.set_to_zero(), depths=(1, 8), steps=2, **options, **QUIET
    )
    assert warm.forward_residual < cold.forward_residual / 2  # The weights are the same.


@pytest.mark.parametrize("options", [{}, {"t_final": 1.0, "residual": False}])
def test_models_that_refinement_changes_give_a_warning(options):
    with pytest.warns(UserWarning, match="the same t_final at every depth"):
        hierarchy(lambda n: models.Stack(layers.Dense(2), n, **options), (2, 4), PEAKS.train)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "make_model",
    [
        lambda n: models.NeuralODE(layers.Dense(2), n, 1.0, method="euler"),
        lambda n: models.Stack(layers.Dense(2), n, 1.0, buffer=(1, 1)),
    ],
)
def test_shared_weights_and_buffers_deepen_without_one(make_model):
    shallow, deep = hierarchy(make_model, (4, 8), PEAKS.train)
    assert (shallow.sweeps[0].dt, deep.sweeps[0].dt) == (1 / 4, 1 / 8)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (training.nested_iteration, {"make_model": network(2)}, "function from a depth"),
        (training.nested_iteration, {"depths": 4}, "must be a sequence"),
        (training.nested_iteration, {"depths": (4, 2)}, "must rise"),
        (training.nested_iteration, {"steps": (1, 1, 1)}, "3 entries, but there are 2"),
        (training.nested_iteration, {"steps": (1, 0)}, "steps must be"),
        (training.nested_iteration, {"make_model": lambda n: network(n, n)}, "head/w has the"),
        (training.nested_iteration, {"make_model": lambda n: network(2)}, "ignores its depth"),
        (training.mg_opt, {"depths": (4,)}, "at least two depths"),
        (training.mg_opt, {"smoothing": 1}, "must be a pair"),
        (training.mg_opt, {"interpolation": "cubic"}, "unknown interpolation"),
    ],
)
def test_misuse_is_named_before_any_training(method, options, message):
    arguments = {"make_model": network, "dataset": PEAKS, "depths": (2, 4), "steps": 1}
    with pytest.raises(ValueError, match=message):
        method(optimizer=None, **arguments | options)
