"""Measuring an attached device once, and remembering its figures."""

import contextlib
import functools
import json
import math
import os
import re
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

from lpjax.solvers._core import options

Figures = dict[str, float]  # some fields of a `Machine`

_SWITCH = "LPJAX_CALIBRATE"
_FORMAT = 1
_FIELDS = {
    "device": {"step_latency", "flops", "bandwidth"},
    "link": {"message_latency", "link_bandwidth"},
}
# Each loop takes milliseconds on a large GPU, which hides the cost of calling it.
_TINY_TRIPS = 1024
_LARGE_TRIPS = 16
_MATRIX_SIDE = 2048
_STREAM_BYTES = 2**28  # more than any cache holds
_MESSAGE_BYTES = 2**26
_REPEATS = 5
_STORE_TIMEOUT_MS = 60_000

_lock = threading.Lock()  # Two measurements at once would slow each other.


def figures(platform: str, kind: str, with_links: bool) -> Figures:
    """What could be measured of this kind of device. It is the same in every process of a job."""
    if not kind:
        return {}
    is_on = options.one_of(_SWITCH, os.environ.get(_SWITCH) or "1", ("0", "1")) == "1"
    # Using a second GPU takes most of its memory, so only a solve on several does. The links
    # within one host say nothing of those between hosts.
    parts = ["device", "link"] if with_links and jax.process_count() == 1 else ["device"]
    with _lock:
        return {k: v for part in parts for k, v in _agreed(platform, kind, part, is_on).items()}


@functools.cache
def _agreed(platform: str, kind: str, part: str, is_on: bool) -> Figures:
    """In a job, the first process to have figures sets them for all.

    None waits for another, as it would in a collective, for it may be the only one that traces.
    """
    name = re.sub(r"[^\w.]+", "-", f"{kind}-jax-{jax.__version__}-{part}")

    def own() -> Figures:
        devices = _attached(platform, kind) if is_on else []
        return _remembered(name, part, devices) if len(devices) > (part == "link") else {}

    if jax.process_count() == 1:
        return own()
    if (store := _job_store()) is None:
        return {}
    key = f"lpjax/calibration/{name}"
    with contextlib.suppress(jax.errors.JaxRuntimeError):  # None is set yet.
        return json.loads(store.key_value_try_get(key))
    offer = json.dumps(own())
    with contextlib.suppress(jax.errors.JaxRuntimeError):  # Another was quicker.
        store.key_value_set(key, offer)
    return json.loads(store.blocking_key_value_get(key, _STORE_TIMEOUT_MS))


def _job_store() -> Any:
    """The key-value store of `jax.distributed`, which has no public name."""
    try:
        from jax._src.distributed import global_state

        return global_state.client
    except (ImportError, AttributeError):
        return None


def _attached(platform: str, kind: str) -> list[Any]:
    """The local devices of this kind, with the default one first."""
    try:
        devices = [x for x in jax.local_devices(backend=platform) if x.device_kind == kind]
    except RuntimeError:
        return []
    return sorted(devices, key=lambda x: x != jax.default_device.value)


def _remembered(name: str, part: str, devices: Sequence[Any]) -> Figures:
    with contextlib.suppress(OSError, RuntimeError, ValueError, LookupError, TypeError):
        stored = json.loads(_path(name).read_text(encoding="utf-8"))
        found = {field: float(stored[field]) for field in _FIELDS[part]}
        if stored["format"] == _FORMAT and all(0 < x < math.inf for x in found.values()):
            return found
    try:
        # A new thread is outside the caller's traces, meshes and settings.
        with ThreadPoolExecutor(1) as thread:
            found = thread.submit(_measure, part, devices).result()
    except (RuntimeError, ValueError, MemoryError) as error:
        warnings.warn(
            f"lpjax could not measure the {devices[0].device_kind}, and plans with typical figures "
            f"instead. Set {_SWITCH}=0 to skip the attempt. The cause: {error}",
            stacklevel=1,
        )
        return {}
    with contextlib.suppress(OSError, RuntimeError):
        _write(_path(name), json.dumps({"format": _FORMAT, **found}))
    return found


def _path(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lpjax", f"{name}.json")


def _write(path: Path, text: str) -> None:
    """Other processes see the whole file or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)


def _measure(part: str, devices: Sequence[Any]) -> Figures:
    with jax.disable_jit(False), jax.transfer_guard("allow"), jax.default_device(devices[0]):
        found = _of_device(devices[0]) if part == "device" else _of_link(devices[:2])
    return {field: float(f"{x:.2g}") for field, x in found.items()}  # The rest is noise.


def _of_device(device: Any) -> Figures:
    here, side = SingleDeviceSharding(device), _MATRIX_SIDE

    def layer(i: Array, u: Array, weights: Array) -> Array:
        return u + jnp.tanh(u @ weights[i])

    def product(_: Array, x: Array, matrix: Array) -> Array:
        return jnp.matmul(x, matrix, precision="highest")

    tiny = _trip_seconds(layer, _TINY_TRIPS, here, (8, 8), (_TINY_TRIPS, 8, 8))
    square = _trip_seconds(product, _LARGE_TRIPS, here, (side, side), (side, side))
    stream = _trip_seconds(lambda _, x: 1 - x, _LARGE_TRIPS, here, (_STREAM_BYTES // 4,))
    return {
        "step_latency": tiny,
        "flops": 2 * side**3 / square,
        "bandwidth": 2 * _STREAM_BYTES / stream,  # read and written
    }


def _of_link(pair: Sequence[Any]) -> Figures:
    mesh, spec = Mesh(np.array(pair), ("pair",)), PartitionSpec("pair")

    @jax.shard_map(mesh=mesh, in_specs=spec, out_specs=spec)
    def swap(x: Array) -> Array:
        return lax.ppermute(x, "pair", [(0, 1), (1, 0)])

    def seconds(trips: int, size: int) -> float:
        return _trip_seconds(lambda _, x: swap(x), trips, NamedSharding(mesh, spec), (2, size // 4))

    return {
        "message_latency": seconds(_TINY_TRIPS, 4),
        "link_bandwidth": _MESSAGE_BYTES / seconds(_LARGE_TRIPS, _MESSAGE_BYTES),
    }


def _trip_seconds(
    body: Callable[..., Array], trips: int, sharding: Sharding, *shapes: tuple[int, ...]
) -> float:
    """The time of `x = body(i, x, *others)` in a plain loop, on float32 arrays of these shapes."""

    # The trips are a constant, or else a GPU's host would wait for the device at each.
    @functools.partial(jax.jit, donate_argnums=0)
    def loop(x: Array, *others: Array) -> Array:
        return lax.fori_loop(0, trips, lambda i, x: body(i, x, *others), x)

    # Products with this value neither grow nor vanish.
    x, *others = (jnp.full(s, 1 / s[-1], jnp.float32, device=sharding) for s in shapes)
    samples = []
    for _ in range(1 + _REPEATS):  # The first compiles, and waits for work that was queued before.
        start = time.perf_counter()
        x = loop(x, *others).block_until_ready()
        samples.append(time.perf_counter() - start)
    return min(samples[1:]) / trips
