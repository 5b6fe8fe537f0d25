"""Whole runs against the reference's."""

import dataclasses

import jax
import numpy as np
import pytest
from jax.sharding import Mesh

from lpjax import formats, training
from tests.formats.cases import REFERENCE, assert_close, load, needs_reference, to_params
from tests.formats.tiny import write_problem

FILES = {
    "ftrain_ex": "inputs",
    "ftrain_labels": "labels",
    "fval_ex": "validation_inputs",
    "fval_labels": "validation_labels",
}


@needs_reference
@pytest.mark.parametrize(("number", "devices"), [(13, 1), (14, 1), (14, 2), (15, 1), (16, 1)])
def test_training_case(tmp_path, number, devices):
    case, config = load(number)
    for name in FILES.values():
        np.savetxt(tmp_path / name, case[name])
    config = dataclasses.replace(config, datafolder=str(tmp_path), **FILES)
    mesh = Mesh(jax.devices()[:devices], ("layers",)) if devices > 1 else None
    result = training.run_config(config, tmp_path, mesh=mesh)
    for row, expected in zip(result.rows, case["history"], strict=True):
        for name, value in expected.items():
            tolerance = {"abs": 1e-11} if "residual" in name else {"rel": 1e-11, "abs": 0}
            assert getattr(row, name) == pytest.approx(value, **tolerance), (row.iteration, name)
    assert_close(result.params, to_params(config, case["final_weights"]))


@needs_reference
@pytest.mark.parametrize("name", ["serial", "mgrit"])
def test_history(tmp_path, name):
    def table(path):
        return np.loadtxt(path.read_text().replace("%", "").splitlines())

    training.run_config(REFERENCE / "histories" / f"{name}.cfg", tmp_path)
    found = table(tmp_path / "optim.dat")
    expected = table(REFERENCE / "histories" / f"{name}.optim.dat")
    np.testing.assert_allclose(found[:, :-1], expected[:, :-1], rtol=0, atol=1e-10)


def test_skipped_cycle_forgets_the_earlier_states(tmp_path):
    skip = {"braid_setskip": 1, "braid_maxiter": 2, "braid_cfactor0": 2, "braid_mincoarse": 2}
    path = write_problem(
        tmp_path,
        nlayers=10,
        weights_init=1,
        braid_nrelax0=0,
        validationlevel=-1,
        fval_ex="gone",
        **skip,
    )
    result = training.run_config(path, tmp_path)
    config = formats.read_config(path)
    cold, _ = jax.jit(formats.objective(config))(result.params, *formats.read_examples(config))
    assert result.rows[-1].residual_norm > 1e-6
    assert result.rows[-1].objective == pytest.approx(float(cold), rel=1e-13)
    assert result.validation_accuracy is None
    assert not (tmp_path / "classprediction.dat").exists()
