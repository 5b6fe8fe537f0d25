"""What `run_config` reports and refuses beyond the reference's own behaviour."""

import jax
import numpy as np
import pytest

from lpjax import Serial, formats, training
from tests.formats.tiny import INPUTS, write_problem


def test_the_predictions_are_those_of_the_real_network(tmp_path):
    # One cycle from zeros on 64 layers leaves states that are far from the network's.
    rough = {"nlayers": 66, "T": 20, "weights_init": -1, "braid_maxiter": 1, "braid_cfactor0": 32}
    settings = rough | {"braid_mincoarse": 1, "nvalidation": 6, "optim_maxiter": 1}
    (tmp_path / "head.dat").write_text("1 -1 0\n-1 1 0\n0 0\n")
    settings |= {"weightsclassificationfile": "head.dat", "braid_nrelax0": 0}
    config = formats.read_config(write_problem(tmp_path, **settings, validationlevel=0))
    params = training.run_config(config, tmp_path).params

    def predicted(solver):
        return jax.jit(
            lambda: formats.network(config).apply(params, INPUTS, solver=solver)
        )().argmax(-1)

    assert (predicted(formats.solvers(config, 6)[0]) != predicted(Serial())).any()
    np.testing.assert_array_equal(
        np.loadtxt(tmp_path / "classprediction.dat")[:, 0], predicted(Serial())
    )


def test_a_line_search_that_overflows_says_so(tmp_path):
    settings = {"stepsize": 1e300, "ls_maxiter": 1, "braid_maxlevels": 1, "optim_maxiter": 2}
    lines = []
    training.run_config(write_problem(tmp_path, **settings), tmp_path, echo=lines.append)
    assert lines[-1].startswith("No step was taken")


def test_bfgs_too_large_is_refused_before_anything_is_written(tmp_path):
    path = write_problem(tmp_path, hessian_approx="BFGS", nchannels=200)
    with pytest.raises(ValueError, match=r"hessian_approx = BFGS, but its matrix .* use L-BFGS"):
        training.run_config(path, tmp_path)
    assert not (tmp_path / "optim.dat").exists()


def test_a_line_search_must_be_made_first():
    with pytest.raises(TypeError, match=r"write backtracking\(\)"):
        training.lbfgs(training.backtracking)
