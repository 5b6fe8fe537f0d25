"""The keys under `optimizer` and `train`."""

import contextlib
import math
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import optax

from lpjax import training
from lpjax._checks import check_choice, check_count
from lpjax.cli._config._targets import HARMLESS, TARGET, bind, building, instantiate, locate

MOST_STEPS = 10**9  # Optax counts in 32 bits, and MG/Opt makes two updates in a step.
_OWN_KEYS = ("learning_rate", "warmup", "clip_norm")


@dataclass
class OptimizerConfig:
    learning_rate: Any = 1e-2  # The peak of a warm-up and a cosine decay, or a schedule's target.
    warmup: float = 0.05
    clip_norm: float | None = 1.0
    _target_: str = "optax.adam"
    # The target's other arguments, which a config writes beside the keys above.
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.learning_rate, dict):
            self.learning_rate = _positive("learning_rate", self.learning_rate)
        elif self.warmup != OptimizerConfig.warmup:
            raise ValueError("optimizer.warmup has no effect when learning_rate is a schedule.")
        if self.clip_norm is not None:
            _positive("clip_norm", self.clip_norm)
        if not 0 <= self.warmup < 1:
            raise ValueError(f"optimizer.warmup must be at least 0 and below 1, got {self.warmup}.")
        if self._target_ in HARMLESS:  # Any other is imported only when it is built.
            locate("optimizer", {TARGET: self._target_, **self.options}, _OWN_KEYS)

    def build(self, steps: int) -> optax.GradientTransformation:
        factory = bind("optimizer", {TARGET: self._target_, **self.options}, _OWN_KEYS)
        schedule = self._schedule(steps)
        with building("optimizer"):
            optimizer = factory(learning_rate=schedule)
        if not isinstance(optimizer, optax.GradientTransformation):
            raise ValueError(f"optimizer.{TARGET}={self._target_} gives no optax optimiser.")
        # Without clipping the state keeps its form, so a run can resume either way.
        clip = optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()
        chain = optax.chain(clip, optimizer)
        if self._target_ in HARMLESS:  # Any other may need the loss, or the real tree of weights.
            with building("optimizer"):
                jax.eval_shape(lambda w: chain.update(w, chain.init(w), w), np.ones((2, 2), "f"))
        return chain

    def _schedule(self, steps: int) -> optax.Schedule:
        if not isinstance(self.learning_rate, dict):
            warmup = int(self.warmup * steps)
            return optax.warmup_cosine_decay_schedule(0.0, self.learning_rate, warmup, steps)
        schedule = instantiate("optimizer.learning_rate", self.learning_rate)
        if not callable(schedule):
            raise ValueError(
                f"optimizer.learning_rate must be a number, or have a {TARGET} that gives a "
                f"schedule; got {self.learning_rate}."
            )
        return schedule


def _positive(key: str, value: Any) -> float:
    with contextlib.suppress(TypeError, ValueError):
        if not isinstance(value, bool) and 0 < float(value) < math.inf:
            return float(value)
    raise ValueError(f"optimizer.{key} must be positive and finite, got {value}.")


@dataclass
class TrainConfig:
    """The arguments of `lpjax.training.train`, and two keys that stand for callbacks."""

    steps: int = 1000
    batch_size: int | None = 100
    validate_every: int = 100
    checkpoint_every: int | None = None
    warm_start: bool = False
    tikhonov: float = 0.0
    time_derivative: float = 0.0
    progress: bool = True
    patience: int | None = None
    keep_best: bool = False
    compute_dtype: str | None = None

    def __post_init__(self) -> None:
        # The learning rate schedule needs this before `train` can check it.
        if not 1 <= self.steps <= MOST_STEPS:
            bounds = f"at least 1 and at most {MOST_STEPS:,}"
            raise ValueError(f"train.steps must be {bounds}, got {self.steps}.")
        # And a sweep needs these before its first job.
        for key in ("batch_size", "validate_every", "checkpoint_every", "patience"):
            if (count := getattr(self, key)) is not None:
                check_count(f"train.{key}", count)
        if self.compute_dtype is not None:
            check_choice("train.compute_dtype", self.compute_dtype, ("bfloat16", "float32"))

    def options(self) -> dict[str, Any]:
        options = dict(vars(self))
        callbacks: list[Any] = [training.KeepBest()] if options.pop("keep_best") else []
        if patience := options.pop("patience"):
            callbacks.append(training.EarlyStopping(patience))
        return options | {"callbacks": callbacks}
