"""Objective and gradient against the serial cases of the C++ reference code."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

from lpjax import layers
from lpjax.models import ResNet
from lpjax.solvers import Serial

CASES = Path(__file__).parents[3] / "shared" / "reference" / "cases"
ACTIVATIONS = {"tanh": "tanh", "ReLu": "relu", "SmoothReLu": "smooth_relu"}

pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="the reference's cases are not present")


def convert(tree, config):
    """Lay the reference's weights out as ours: inputs before outputs, and channels last."""

    def dense(layer):
        return {"w": np.transpose(layer["W"]), "b": np.array(layer["b"])}

    def conv(layer):
        return {"w": np.transpose(layer["W"], (2, 3, 1, 0)), "b": np.expand_dims(layer["b"], -1)}

    head, is_dense = dense(tree["classifier"]), config["network_type"] == "dense"
    if not is_dense:
        planes = head["w"].reshape(-1, config["nfeatures"], config["nclasses"])
        head["w"] = planes.swapaxes(0, 1).reshape(head["w"].shape)
    hidden = map(dense if is_dense else conv, tree["hidden"])
    return {
        "opening": dense(tree["opening"]) if tree["opening"] else {},
        "layers": jax.tree.map(lambda *leaves: np.stack(leaves), *hidden),
        "head": head,
    }


def model_and_inputs(case):
    config, x = case["config"], np.array(case["inputs"])
    activation, width = ACTIVATIONS[config["activation"]], config["nchannels"]
    if config["network_type"] == "dense":
        step = layers.DenseStep(activation)
    else:
        # These openings have no weights, so they are applied here.
        if config["type_openlayer"] == "activate":
            x = 1 + np.tanh(6 * x / 255 - 3)
        side, width = round(config["nfeatures"] ** 0.5), width // config["nfeatures"]
        x = np.repeat(x.reshape(-1, side, side, 1), width, -1)
        step = layers.ConvStep(3, activation)
    has_weights = case["weights"]["opening"] is not None
    opening = layers.Dense(width, activation) if has_weights else layers.ZeroPad(width)
    head = layers.Classifier(config["nclasses"])
    return ResNet(opening, step, head, config["nlayers"] - 2, config["T"]), x


# Case 02 is left out: it rests on the reference's ReLU having slope 1 at 0, where ours has 0.
@pytest.mark.parametrize("number", ["01", "03", "04", "05", "06", "07"])
def test_objective_and_gradient(number):
    (path,) = CASES.glob(f"{number}_*.json")
    case = json.loads(path.read_text())
    config, exact = case["config"], case["exact"]
    model, x = model_and_inputs(case)

    def objective(params):
        logits = model.apply(params, x, solver=Serial())
        return (
            layers.cross_entropy(logits, np.array(case["labels"])).mean()
            + model.penalty(
                params, tikhonov=config["gamma_tik"], time_derivative=config["gamma_ddt"]
            )
            + (config["gamma_class"] - config["gamma_tik"]) * layers.tikhonov(params["head"])
        )

    found = jax.jit(jax.value_and_grad(objective))(convert(case["weights"], config))
    expected = exact["objective"], convert(exact["gradient"], config)
    for actual, desired in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(actual, desired, rtol=0, atol=1e-11 * np.abs(desired).max())
