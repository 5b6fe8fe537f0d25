"""The keys under `multilevel`, which choose the training loop."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from lpjax import training
from lpjax._checks import check_choice, check_count
from lpjax.cli._config._schema._training import MOST_STEPS, OptimizerConfig
from lpjax.data import Dataset
from lpjax.models import Model


@dataclass
class MultilevelConfig:
    method: str | None = None
    levels: int = 3
    steps: int = 300  # of nested iteration, on each depth but the last

    def __post_init__(self) -> None:
        if self.method is not None:
            check_choice("multilevel.method", self.method, ("nested_iteration", "mg_opt"))
        check_count("multilevel.levels", self.levels, minimum=2)
        if not 1 <= self.steps <= MOST_STEPS:
            raise ValueError(
                f"multilevel.steps must be from 1 to {MOST_STEPS:,}, got {self.steps}."
            )

    def depths(self, model: Any) -> list[int]:
        """The rising depths for the config of a model; none without a method."""
        if self.method is None:
            return []
        if not hasattr(model, "depth"):
            raise ValueError(f"multilevel.method needs a depth, which model={model.name} lacks.")
        shallowest = model.depth >> (self.levels - 1)
        if shallowest < 1 or shallowest << (self.levels - 1) != model.depth:
            raise ValueError(
                f"multilevel.levels={self.levels} halves model.depth={model.depth} too often: "
                "it must stay a whole number."
            )
        return [shallowest << level for level in range(self.levels)]

    def train(
        self, model: Any, dataset: Dataset, optimizer: OptimizerConfig, steps: int, **options: Any
    ) -> training.Trained:
        """Train the network of the config `model`. The options are those of `training.train`."""
        if self.method is None:
            network = model.build(dataset)
            return training.train(network, dataset, optimizer.build(steps), steps=steps, **options)

        def at_depth(depth: int) -> Model:
            return dataclasses.replace(model, depth=depth).build(dataset)

        options["depths"] = self.depths(model)
        if self.method == "mg_opt":
            return training.mg_opt(at_depth, dataset, optimizer.build, steps=steps, **options)
        stages = [self.steps] * (self.levels - 1) + [steps]
        return training.nested_iteration(
            at_depth, dataset, optimizer.build, steps=stages, **options
        )
