"""The keys under `optimizer` and `train`."""

import math
from dataclasses import dataclass

import optax


@dataclass
class OptimizerConfig:
    learning_rate: float = 1e-2
    warmup: float = 0.05
    clip_norm: float = 1.0

    def __post_init__(self) -> None:
        for key in ("learning_rate", "clip_norm"):
            if not 0 < (value := getattr(self, key)) < math.inf:
                raise ValueError(f"optimizer.{key} must be positive and finite, got {value}.")
        if not 0 <= self.warmup < 1:
            raise ValueError(f"optimizer.warmup must be at least 0 and below 1, got {self.warmup}.")

    def build(self, steps: int) -> optax.GradientTransformation:
        rate = optax.warmup_cosine_decay_schedule(
            0.0, self.learning_rate, int(self.warmup * steps), steps
        )
        return optax.chain(optax.clip_by_global_norm(self.clip_norm), optax.adam(rate))


@dataclass
class TrainConfig:
    """Keyword arguments of `lpjax.training.train`."""

    steps: int = 1000
    batch_size: int | None = 100
    validate_every: int = 100
    checkpoint_every: int | None = None
    warm_start: bool = False
    tikhonov: float = 0.0
    time_derivative: float = 0.0
    progress: bool = True

    def __post_init__(self) -> None:
        # The learning rate schedule needs this before `train` can check it.
        if self.steps < 1:
            raise ValueError(f"train.steps must be at least 1, got {self.steps}.")
