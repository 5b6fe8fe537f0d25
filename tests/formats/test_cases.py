"""Objectives, gradients and unconverged iterates against the reference's."""

import dataclasses
import math

import jax
import numpy as np
import pytest

import lpjax
from lpjax import formats
from tests.formats.cases import assert_close, load, needs_reference, to_params

pytestmark = needs_reference


def channels_last(config, rows, planes=-1):
    rows = np.array(rows)
    if config.network_type == "dense":
        return rows
    side = math.isqrt(config.nfeatures)
    return rows.reshape(len(rows), planes, side, side).transpose(0, 2, 3, 1)


def arguments(case, config):
    inputs = channels_last(config, case["inputs"])
    return to_params(config, case["weights"]), inputs, np.array(case["labels"])


def evaluate(case, config):
    gradient = lpjax.value_and_grad(formats.objective(config), has_aux=True)
    return jax.jit(gradient)(*arguments(case, config))


def assert_matches(result, expected, config):
    assert_close(result.value, expected["objective"])
    assert_close(result.aux["loss"], expected["loss"])
    assert_close(100 * np.asarray(result.aux["correct"]).mean(), expected["accuracy"])
    assert_close(result.forward[0].final, channels_last(config, expected["final_state"]))
    assert_close(result.adjoint[0].final, channels_last(config, expected["first_adjoint"]))
    assert_close(result.grad, to_params(config, expected["gradient"]))


@pytest.mark.parametrize("number", range(1, 13))
def test_exact_result(number):
    case, config = load(number)
    config = dataclasses.replace(config, braid_maxlevels=1)
    assert_matches(evaluate(case, config), case["exact"], config)


@pytest.mark.parametrize("number", range(8, 13))
def test_unconverged_iterates(number):
    case, config = load(number)
    examples = len(case["inputs"])
    # With no cycles, both passes only fill in the states between the guess's C-points.
    idle = dataclasses.replace(formats.solvers(config, examples)[0], max_iterations=0)

    def without_cycles(*args, solve):
        def idle_solve(*args, solver, adjoint, **kwargs):
            return solve(*args, solver=idle, **kwargs)

        return formats.objective(config)(*args, solve=idle_solve)

    synchronous = jax.jit(lpjax.value_and_grad(without_cycles, has_aux=True))
    for cycles, expected in enumerate(case["iterates"], start=1):
        result = evaluate(case, dataclasses.replace(config, braid_maxiter=cycles))
        assert_matches(result, expected, config)
        for (solution,), name in [
            (result.forward, "residual_norms"),
            (result.adjoint, "adjoint_residual_norms"),
        ]:
            norms = expected[name][config.braid_setskip :]
            np.testing.assert_allclose(solution.residuals / examples, norms, rtol=0, atol=1e-11)
        # The histories grow with the cycles, and would make `synchronous` compile again.
        forward, adjoint = (
            (dataclasses.replace(solution, residuals=None),)
            for solution in result.forward + result.adjoint
        )
        guess = dataclasses.replace(result, forward=forward, adjoint=adjoint)
        found = synchronous(*arguments(case, config), guess=guess).grad
        assert_close(found, to_params(config, expected["gradient_synchronous"]))


@pytest.mark.parametrize("number", [2, 13, 14, 15, 16])
def test_initial_weights(number):
    case, config = load(number)
    assert_close(formats.initial_weights(config), to_params(config, case["weights"]), 1e-15)
