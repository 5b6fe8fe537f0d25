"""The network, the solvers and the objective that a config describes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from lpjax import layers
from lpjax.formats._config import Config
from lpjax.models import ResNet
from lpjax.solvers import MGRIT, Solution, solve

_ACTIVATIONS = {"tanh": "tanh", "ReLu": "live_relu", "SmoothReLu": "smooth_relu"}


def network(config: Config) -> ResNet:
    """The model. Its weights come from `initial_weights`, whose biases `init` does not mimic."""
    activation, width = _ACTIVATIONS[config.activation], config.nchannels
    opening: layers.Layer
    step: layers.Step
    if config.network_type == "convolutional":
        opening = layers.Replicate(width // config.nfeatures, config.type_openlayer == "activate")
        step = layers.ConvStep(3, activation)
    else:
        has_weights = config.weights_open_init != 0
        opening = layers.Dense(width, activation) if has_weights else layers.ZeroPad(width)
        step = layers.DenseStep(activation)
    return ResNet(opening, step, layers.Classifier(config.nclasses), config.nlayers - 2, config.T)


def solvers(config: Config, examples: int, mesh: Mesh | None = None) -> tuple[MGRIT, MGRIT]:
    """The forward and the adjoint solver for a batch of so many examples.

    The reference divides its residual norms by that number, so the tolerances grow with it.
    With `braid_setskip`, the first guess is the skipped cycle, so pass these solvers no guess.
    """
    forward = MGRIT(
        # The factor of a level that does not exist may be anything.
        factor=(max(config.braid_cfactor0, 2), max(config.braid_cfactor, 2)),
        levels=config.braid_maxlevels,
        min_coarse=max(config.braid_mincoarse, 1),
        coarse="inject",
        relaxation=("F" + "CF" * config.braid_nrelax0, "F" + "CF" * config.braid_nrelax),
        cycle="F" if config.braid_fmg else "V",
        first_guess="coarse" if config.braid_setskip else "zero",
        max_iterations=config.braid_maxiter - config.braid_setskip,
        rtol=0,
        atol=config.braid_abstol * examples,
        norm="l2",
        check="during",
        on_failure="ignore",
        mesh=mesh,
    )
    atol = config.braid_adjtol * examples
    return forward, dataclasses.replace(forward, atol=atol, lagged_gradient=True)


def objective(config: Config, mesh: Mesh | None = None) -> Callable[..., tuple[Array, Any]]:
    """Build `f(params, inputs, labels, solve=lpjax.solve) -> (objective, aux)`.

    `aux` has the `"loss"` without the penalties, and for each example the `"predicted"` class
    and whether it is `"correct"`.
    """
    model = network(config)

    def evaluate(
        params: Any, inputs: Array, labels: Array, solve: Callable[..., Solution] = solve
    ) -> tuple[Array, dict[str, Array]]:
        solver, adjoint = solvers(config, len(inputs), mesh)
        logits = model.apply(params, inputs, solver=solver, adjoint=adjoint, solve=solve)
        loss, predicted = layers.cross_entropy(logits, labels).mean(), logits.argmax(-1)
        correct = jnp.take_along_axis(labels, predicted[:, None], -1)[:, 0] > 0.99
        penalty = (
            config.gamma_tik * layers.tikhonov((params["opening"], params["layers"]))
            + config.gamma_class * layers.tikhonov(params["head"])
            + model.penalty(params, time_derivative=config.gamma_ddt)
        )
        return loss + penalty, {"loss": loss, "predicted": predicted, "correct": correct}

    return evaluate
