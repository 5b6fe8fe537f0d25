"""The whole config, and the keys at its top."""

from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING

from lpjax._checks import check_choice, check_count
from lpjax.cli._config._schema._custom import OwnConfig
from lpjax.cli._config._schema._multilevel import MultilevelConfig
from lpjax.cli._config._schema._training import OptimizerConfig, TrainConfig
from lpjax.cli._mesh import MOST_DEVICES


@dataclass
class Config:
    experiment: str = MISSING
    out: str = "runs/${experiment}-${now:%Y%m%d-%H%M%S}"
    seed: int = 0
    devices: int = 1
    data_parallel: int = 1
    processes: int = 1
    coordinator: str | None = None
    process_id: int | None = None
    cluster: str | None = None
    tensorboard: bool = False
    data: Any = MISSING
    model: Any = MISSING
    solver: Any = MISSING
    adjoint: Any = MISSING
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    multilevel: MultilevelConfig = field(default_factory=MultilevelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)

    def __post_init__(self) -> None:
        if not self.out:
            raise ValueError("out must name a folder.")
        if not 0 <= self.seed < 2**32:
            raise ValueError(f"seed must be from 0 to 2**32 - 1, got {self.seed}.")
        if getattr(self.model, "width", 1) < 1:
            raise ValueError(f"model.width must be at least 1, got {self.model.width}.")
        if not 1 <= self.devices <= MOST_DEVICES:
            raise ValueError(f"devices must be from 1 to {MOST_DEVICES}, got {self.devices}.")
        if not 1 <= self.data_parallel <= MOST_DEVICES // self.devices:
            raise ValueError(
                f"data_parallel must be from 1 to {MOST_DEVICES // self.devices} with "
                f"devices={self.devices}, got {self.data_parallel}."
            )
        if isinstance(self.model, OwnConfig):
            self.model.seed = self.seed
        self._check_processes()
        self.multilevel.depths(self.model)

    def _check_processes(self) -> None:
        check_count("processes", self.processes)
        if self.processes > MOST_DEVICES:
            raise ValueError(f"processes must be at most {MOST_DEVICES}, got {self.processes}.")
        if self.cluster is not None:
            check_choice("cluster", self.cluster, ("slurm", "auto"))
            if (self.processes, self.coordinator, self.process_id) != (1, None, None):
                raise ValueError("cluster finds processes, coordinator and process_id by itself.")
        if (self.coordinator is None) != (self.process_id is None):
            raise ValueError("coordinator and process_id go together, with processes.")
        if self.coordinator is not None:
            host, _, port = self.coordinator.rpartition(":")
            if not (host and port.isdecimal() and 0 < int(port) < 2**16):
                raise ValueError(f"coordinator must be HOST:PORT, got {self.coordinator!r}.")
        if not 0 <= (self.process_id or 0) < self.processes:
            raise ValueError(
                f"process_id must be from 0 to {self.processes - 1} with "
                f"processes={self.processes}, got {self.process_id}."
            )
