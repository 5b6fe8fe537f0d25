"""Joining the other processes of a job through `jax.distributed`."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

import jax

from lpjax.cli._config._schema import Config
from lpjax.cli._mesh import share, split_cpu

# A process that is silent for this long has died, and JAX then ends the others.
_PATIENCE_SECONDS = 20
_SLURM = ("SLURM_JOB_ID", "SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")


def is_member(config: Config) -> bool:
    """Whether this process is one of several that something else has started."""
    return config.coordinator is not None or config.cluster is not None


def devices_each(config: Config, processes: int) -> int:
    """Without `devices` and `data_parallel`, each process brings its own: on a CPU, one."""
    is_default = config.devices == config.data_parallel == 1
    return 1 if is_default else share(config.devices, config.data_parallel, processes)


@contextlib.contextmanager
def joined(config: Config) -> Iterator[None]:
    """Start JAX with the devices that `config` needs, together with any other processes."""
    options = _options(config) if is_member(config) else None
    processes = int(os.environ["SLURM_NTASKS"]) if config.cluster == "slurm" else config.processes
    if (each := devices_each(config, processes)) > 1:
        split_cpu(each)
    if options is None:
        yield
        return
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    jax.distributed.initialize(
        **options,
        local_device_ids=_local_device_ids(config, each),
        heartbeat_timeout_seconds=_PATIENCE_SECONDS,
        shutdown_timeout_seconds=2 * _PATIENCE_SECONDS,
    )
    try:
        yield
    except (KeyboardInterrupt, FloatingPointError):
        jax.distributed.shutdown()  # All meet these together, so let the first finish writing.
        raise
    except (ValueError, jax.errors.JaxRuntimeError) as error:
        if not re.search("gloo|nccl", str(error), re.IGNORECASE):
            raise
        raise ConnectionError(
            "Another process of the run has stopped or cannot be reached, so this one stops too. "
            f"XLA reported:\n{error}"
        ) from error


def _local_device_ids(config: Config, each: int) -> list[int] | None:
    """The GPUs of its host that this process takes. None leaves the choice to JAX."""
    if given := os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return [int(number) for number in given.split(",")]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if config.cluster == "slurm":
        # With --gpus-per-task, a task sees only its own GPUs, and counts them from 0.
        is_bound = visible is not None and len(visible.split(",")) <= each
        rank = 0 if is_bound else int(os.environ["SLURM_LOCALID"])
    elif _is_loopback(config) and config.processes > 1 and visible is None:
        rank = config.process_id or 0
    else:
        return None
    return list(range(rank * each, (rank + 1) * each))


def _is_loopback(config: Config) -> bool:
    return str(config.coordinator).startswith(("127.", "localhost:", "[::1]:"))


def _options(config: Config) -> dict[str, Any]:
    if config.cluster == "auto":
        return {}
    if config.cluster == "slurm":
        if missing := [name for name in _SLURM if name not in os.environ]:
            raise ValueError(f"cluster=slurm needs srun to start lpjax, but {missing[0]} is unset.")
        return {"cluster_detection_method": "slurm"}
    # JAX would listen on every interface, even if only this machine can be meant.
    return {
        "coordinator_address": config.coordinator,
        "coordinator_bind_address": config.coordinator if _is_loopback(config) else None,
        "num_processes": config.processes,
        "process_id": config.process_id,
        "cluster_detection_method": "deactivate",
    }
