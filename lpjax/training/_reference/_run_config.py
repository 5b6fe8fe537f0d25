"""Training as a config of the reference code says."""

import dataclasses
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.sharding import Mesh

from lpjax import formats
from lpjax.formats import Config, Row
from lpjax.solvers import Solution
from lpjax.training._reference._compile import jit_per_shape
from lpjax.training._reference._one_shot import Iterate, one_shot
from lpjax.training._updates._optimizers import (
    backtracking,
    bfgs,
    lbfgs,
    one_over_k,
    steepest_descent,
)
from lpjax.training._warm import evaluate_from, zero_result

_HISTORY, _PREDICTIONS = "optim.dat", "classprediction.dat"
_MOST_BFGS_WEIGHTS = 50_000  # a matrix of 20 GB


class ConfigResult(NamedTuple):
    """The last weights, the rows of `optim.dat`, and the final validation accuracy in percent."""

    params: Any
    rows: list[Row]
    validation_accuracy: float | None


def run_config(
    config: Config | str | os.PathLike[str],
    out: str | os.PathLike[str] = ".",
    *,
    mesh: Mesh | None = None,
    echo: Callable[[str], None] = lambda line: None,
) -> ConfigResult:
    """Train in float64 as the reference code would, and write its two files in the folder `out`.

    All input is checked first. Earlier output files are then renamed, by adding a number.

    Args:
        config: the settings, or the file that holds them.
        out: the folder for `optim.dat`, which grows as the run goes, and `classprediction.dat`.
        mesh: split the layers over the devices along its axis "layers".
        echo: called with each line of progress.
    """
    started = time.perf_counter()
    config = config if isinstance(config, Config) else formats.read_config(config)
    with jax.enable_x64(True):
        loss, params = formats.objective(config, mesh), formats.initial_weights(config)
        batches = islice(_batches(config), config.optim_maxiter)
        held_out = None
        if config.validationlevel >= 0:
            held_out = jax.device_put(formats.read_examples(config, validation=True))
        validate = (
            _validator(config, loss, params, held_out) if config.validationlevel > 0 else None
        )
        start = "cold" if config.braid_setskip else "warm_from_zero"
        iterates = one_shot(
            loss,
            params,
            _optimizer(config, params),
            batches,
            has_aux=True,
            gtol=config.gtol,
            start=start,
        )
        folder, header, rows = _make_room(Path(out), echo), formats.optim_header(config), []
        with (folder / _HISTORY).open("w", encoding="utf-8", buffering=1) as history:
            history.write(f"{header}\n")
            echo(header.splitlines()[-1])
            for iterate in iterates:
                params = iterate.params
                scored = validate(params) if validate else None
                rows.append(_row(config, iterate, scored, time.perf_counter() - started))
                history.write(f"{rows[-1]}\n")
                echo(str(rows[-1]))
                if iterate.step and rows[-1].stepsize == 0:
                    echo("No step was taken: the line search overflowed. Lower stepsize.")
        if held_out is None:
            return ConfigResult(params, rows, None)
        # By the serial sweep: a few cycles can be far from what the network really predicts.
        exact = formats.objective(dataclasses.replace(config, braid_maxlevels=1), mesh)
        _, scored = jax.jit(exact)(params, *held_out)
        formats.write_predictions(folder / _PREDICTIONS, scored["predicted"], scored["correct"])
        return ConfigResult(params, rows, _accuracy(scored))


def _batches(config: Config) -> Iterator[tuple[Any, ...]]:
    inputs, labels = formats.read_examples(config)
    batches = (jax.device_put((inputs[rows], labels[rows])) for rows in formats.batch_rows(config))
    return batches if config.batch_type == "stochastic" else repeat(next(batches))


def _validator(
    config: Config, loss: Callable[..., Any], params: Any, examples: Any
) -> Callable[[Any], Any]:
    """A function from weights to the loss's `aux` on the validation set, with its own states."""
    evaluate = jit_per_shape(lambda guess, *args: evaluate_from(guess, loss, *args))
    is_warm = not config.braid_setskip
    guess = (
        zero_result(partial(evaluate_from, None, loss), params, *examples)[1] if is_warm else None
    )

    def validate(params: Any) -> Any:
        nonlocal guess
        (_, aux), solutions = evaluate(guess, params, *examples)
        guess = solutions if is_warm else None
        return aux

    return validate


def _searches(config: Config) -> bool:
    return config.stepsize_type == "backtrackingLS" and config.ls_maxiter > 0


def _optimizer(config: Config, params: Any) -> optax.GradientTransformation:
    weights = sum(np.size(x) for x in jax.tree.leaves(params))
    if config.hessian_approx == "BFGS" and weights > _MOST_BFGS_WEIGHTS:
        problem = (
            f"its matrix for {weights:,} weights needs {8e-9 * weights**2:,.0f} GB; use L-BFGS"
        )
        raise config.error("hessian_approx", problem)
    step_size = one_over_k if config.stepsize_type == "oneoverk" else config.stepsize
    if _searches(config):
        step_size = backtracking(config.stepsize, config.ls_factor, config.ls_maxiter)
    if config.hessian_approx == "L-BFGS":
        return lbfgs(step_size, config.lbfgs_stages, keep_negative_curvature=True)
    return bfgs(step_size) if config.hessian_approx == "BFGS" else steepest_descent(step_size)


def _last_step(config: Config, iterate: Iterate) -> tuple[float, int]:
    """The size of the step that led to `iterate`, and how often the line search cut it."""
    if iterate.step and _searches(config):
        search = iterate.opt_state[-1]
        return float(search.learning_rate), int(search.info.num_linesearch_steps) - 1
    if iterate.step and config.stepsize_type == "oneoverk":
        return 1 / iterate.step, 0
    return config.stepsize, 0


def _row(config: Config, iterate: Iterate, validation: Any, seconds: float) -> Row:
    gradient = iterate.gradient

    def norm(solution: Solution) -> float | None:
        examples = len(gradient.aux["correct"])
        return float(solution.residual) / examples if solution.iterations else None

    return Row(
        iterate.step,
        norm(*gradient.forward),
        norm(*gradient.adjoint),
        float(gradient.value),
        float(gradient.aux["loss"]),
        iterate.gradient_norm,
        *_last_step(config, iterate),
        _accuracy(gradient.aux),
        None if validation is None else _accuracy(validation),
        seconds,
    )


def _accuracy(aux: Any) -> float:
    return 100 * float(np.asarray(aux["correct"]).mean())


def _make_room(folder: Path, echo: Callable[[str], None]) -> Path:
    """Give the files of an earlier run the same free number, so that they stay a pair."""
    folder.mkdir(parents=True, exist_ok=True)
    names = _HISTORY, _PREDICTIONS
    number = next(n for n in count(1) if not any((folder / f"{x}.{n}").exists() for x in names))
    for name in names:
        if (folder / name).is_file():
            (folder / name).rename(folder / f"{name}.{number}")
            echo(f"The earlier {name} is now {name}.{number}.")
    return folder
