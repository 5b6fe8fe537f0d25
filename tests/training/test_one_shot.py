import dataclasses
from functools import partial
from itertools import repeat

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh

import lpjax
from lpjax import training

ONE_CYCLE = lpjax.MGRIT(2, 2, "inject", max_iterations=1, rtol=0, on_failure="ignore")
RATES = np.linspace(-1, 1, 8)
BATCH = (np.array([1.0, -2.0]),)


def loss(rates, u0, solve, solver=ONE_CYCLE):
    final = solve(lambda p, u, dt: u + dt * p * u, rates, u0, t_final=1.0, solver=solver).final
    return jnp.sum((final - 2 * u0) ** 2)


def exact(rates):
    return 5 * (np.prod(1 + np.asarray(rates) / 8) - 2) ** 2


@pytest.mark.parametrize("start", ["warm", "warm_from_zero", "cold"])
def test_only_warm_solves_converge_while_the_weights_rest(start):
    *_, last = training.one_shot(loss, RATES, optax.sgd(0.0), repeat(BATCH, 5), start=start)
    assert last.step == 4
    assert (abs(last.gradient.value - exact(RATES)) < 1e-12) == (start != "cold")


def test_it_stops_at_a_small_gradient_and_traces_only_at_first():
    traces, counts = [], []

    def counted(*args, solve):
        traces.append(1)
        return loss(*args, solve)

    optimizer, batches = training.lbfgs(), repeat(BATCH, 50)
    norms = []
    for it in training.one_shot(
        counted, RATES, optimizer, batches, gtol=1e-6, start="warm_from_zero"
    ):
        counts.append(len(traces))
        norms.append(it.gradient_norm)
    assert norms[-1] < 1e-6 <= min(norms[:-1])
    assert exact(it.params) < 1e-10
    assert counts[1] == counts[-1]


def test_trials_that_overflow_leave_the_states_usable():
    optimizer = training.steepest_descent(training.backtracking(1e200, 1e-201, 2))
    first, second = training.one_shot(
        loss, RATES, optimizer, repeat(BATCH, 2), start="warm_from_zero"
    )
    assert second.gradient.value < first.gradient.value


def test_divergence_is_yielded_and_then_raised():
    iterates = training.one_shot(
        lambda x, solve: jnp.log(x), np.float64(1), optax.sgd(2.0), repeat((), 5)
    )
    assert np.isnan([next(iterates).gradient.value for _ in range(2)]).tolist() == [False, True]
    with pytest.raises(FloatingPointError, match="iteration 1"):
        next(iterates)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="start must be"):
        training.one_shot(loss, RATES, optax.sgd(1.0), [BATCH], start="hot")
    with pytest.raises(TypeError, match="tuple"):
        next(training.one_shot(loss, RATES, optax.sgd(1.0), BATCH))


def test_line_search_may_differentiate_its_trials():
    *_, last = training.one_shot(
        loss, RATES, optax.lbfgs(), repeat(BATCH, 30), gtol=1e-6, start="warm_from_zero"
    )
    assert exact(last.params) < 1e-10


def test_mesh_adds_no_compilation(caplog):
    solver = dataclasses.replace(ONE_CYCLE, mesh=Mesh(jax.devices()[:2], ("layers",)))
    iterates = training.one_shot(
        partial(loss, solver=solver),
        RATES,
        optax.sgd(0.1),
        repeat(BATCH, 4),
        start="warm_from_zero",
    )
    with jax.log_compiles():
        list(iterates)
    for name in "evaluate", "update":
        assert caplog.text.count(f"XLA compilation of jit({name})") == 1
