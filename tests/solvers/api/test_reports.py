"""What a solve says about itself."""

import dataclasses

import equinox
import jax
import jax.numpy as jnp
import pytest
from jax import lax

import lpjax
from lpjax import MGRIT, Status
from tests.solvers.problems import assert_close, layer_mesh, network, tanh_step

PARAMS, U0 = network(64)


def gentle(u, p):
    return tanh_step(p, u, 1 / 32), u


def printing(u, p):
    jax.debug.callback(lambda: None)
    return gentle(u, p)


def looping(u, p):
    return lax.while_loop(lambda u: u.sum() > 99, lambda u: u / 2, u), None


def calling(u, p):
    return jax.pure_callback(lambda u: u, jax.typeof(u), u), None


def mixing(u, p):
    return gentle(u - u.mean(0), p)


@pytest.mark.filterwarnings("ignore:Pipeline does not split")
@pytest.mark.parametrize(
    ("body", "solver", "status"),
    [
        (gentle, lpjax.Serial(), Status.EXACT),
        (gentle, lpjax.Auto(), Status.NOT_FASTER),
        (gentle, MGRIT(), Status.CONVERGED),
        (gentle, MGRIT(levels=1), Status.TOO_SHORT),
        (gentle, MGRIT(max_iterations=1), Status.OUT_OF_ITERATIONS),
        (lambda u, p: (u + jnp.sin(9 * u), None), MGRIT(), Status.STALLED),
        (lambda u, p: (u + jnp.log(-u), None), MGRIT(), Status.NOT_FINITE),
        (printing, MGRIT(), Status.EFFECTS),
        (looping, MGRIT(), Status.OPEN_LOOP),
        (calling, MGRIT(), Status.CALLBACK),
        (mixing, lpjax.Pipeline(3, layer_mesh(2)), Status.WHOLE_BATCH),
    ],
)
def test_the_status_says_why(body, solver, status):
    _, solution = lpjax.scan_with_report(body, U0, PARAMS, solver=solver)
    ending = " The exact sweep then finished the solve." * (status >= Status.STALLED)
    assert (solution.status, solution.reason) == (status, status.reason + ending)
    assert solution.converged == (status < Status.STALLED)


@pytest.mark.parametrize("reverse", [False, True])
def test_both_passes_of_a_scan_start_from_a_guess(reverse):
    def loss(params, scan, **options):
        return jnp.sin(scan(gentle, U0, params, reverse=reverse, **options)[1]).sum()

    evaluate = lpjax.value_and_grad(loss)
    solver = MGRIT(3, rtol=1e-12, on_failure="ignore")
    cold = evaluate(PARAMS, solver=solver)
    warm = evaluate(PARAMS, solver=solver, guess=cold)
    assert min(cold.forward[0].iterations, cold.adjoint[0].iterations) > 3
    assert warm.forward[0].iterations == warm.adjoint[0].iterations == 0
    assert_close(warm.grad, jax.grad(loss)(PARAMS, lax.scan))


def test_value_and_grad_takes_an_equinox_module():
    model = equinox.nn.MLP(4, 4, 8, 1, key=jax.random.key(0))

    def loss(model, scan):
        return scan(lambda u, _: (u + model(u) / 16, None), U0[0], length=16)[0].sum()

    expected = equinox.filter_grad(loss)(model, lax.scan)
    assert_close(lpjax.value_and_grad(loss)(model).grad, expected)


def test_times_need_no_params():
    times = jnp.array([0.0, 0.5, 0.75, 2.0])
    solution = lpjax.solve(lambda _, u, dt: u + dt * u, None, 1.0, times=times)
    assert solution.final == 1.5 * 1.25 * 2.25


def test_the_reason_cannot_be_read_under_jit():
    with pytest.raises(TypeError, match="return the Solution from jit"):
        jax.jit(lambda u: lpjax.scan_with_report(gentle, u, PARAMS)[1].reason)(U0)


@dataclasses.dataclass(frozen=True)
class Relaxing(lpjax.Iterative):
    def spacing(self, depth):
        return 16

    def improve(self, chain, iterate, ends):
        return lpjax.Iterate(ends)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"prepare": lambda self, chain: 0}, "must define start too"),
        ({"improve": lambda self, chain, iterate, ends: ends}, "must return an Iterate"),
    ],
)
def test_mistakes_in_an_own_solver_are_named(methods, message):
    with pytest.raises(TypeError, match=message):
        lpjax.scan(gentle, U0, PARAMS, solver=type("Own", (Relaxing,), methods)())


def test_a_solver_that_could_change_is_refused():
    class Loose(lpjax.Iterative):
        spacing, improve = Relaxing.spacing, Relaxing.improve

    with pytest.raises(TypeError, match="frozen=True"):
        lpjax.scan(gentle, U0, PARAMS, solver=Loose())


@pytest.mark.parametrize("on_failure", ["serial", "raise", "ignore"])
def test_a_solve_that_is_not_worth_trying_is_serial(on_failure):
    class Unwilling(lpjax.Chunks):
        def worth_trying(self, chain):
            return chain.start[0].sum() > 99

    solver = Unwilling(on_failure=on_failure)
    results, solution = lpjax.scan_with_report(gentle, U0, PARAMS, solver=solver)
    assert solution.status == Status.REMEMBERS
    assert_close(results, lax.scan(gentle, U0, PARAMS))
