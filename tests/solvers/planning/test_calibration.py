"""Measuring a device. A CPU stands in for the accelerator, and no test depends on a time."""

import contextlib
import dataclasses
import itertools
import json
import math
import socket
import subprocess
import sys
import types
from unittest import mock

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import PartitionSpec

import lpjax
from lpjax.solvers._planning import calibration, machines
from lpjax.solvers._programs.workload import Workload
from tests.solvers.problems import layer_mesh

DEVICE = {"step_latency": 4e-6, "flops": 5e13, "bandwidth": 3e12}
LINK = {"message_latency": 8e-6, "link_bandwidth": 2e11}
FORMAT_1 = '{"format": 1, "step_latency": 7e-06, "flops": 1.9e+13, "bandwidth": 1.4e+12}'
WORK = Workload(4096, "gpu", 1, 256, 288, 1024, True, True, 2.0**-23, device_kind="Card 9/X")
MEASURED = machines.ACCELERATOR._replace(**DEVICE)

new_process = calibration._agreed.cache_clear


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    """Where the card's figures go, in an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("LPJAX_CALIBRATE", raising=False)
    sizes = {"_TINY_TRIPS": 8, "_MATRIX_SIDE": 16, "_STREAM_BYTES": 4096, "_MESSAGE_BYTES": 1024}
    for name, size in sizes.items():
        monkeypatch.setattr(calibration, name, size)
    new_process()
    yield tmp_path / "lpjax" / f"Card-9-X-jax-{jax.__version__}-device.json"
    new_process()


@pytest.fixture
def cards(monkeypatch):
    """Two attached cards."""
    cards = [types.SimpleNamespace(device_kind=WORK.device_kind, id=n) for n in range(2)]
    monkeypatch.setattr(jax, "local_devices", lambda backend: cards)
    return cards


@pytest.fixture
def measure(cards, monkeypatch):
    measure = mock.Mock(side_effect=lambda part, _: DEVICE if part == "device" else LINK)
    monkeypatch.setattr(calibration, "_measure", measure)
    return measure


def test_the_figures_follow_from_the_clock(monkeypatch):
    ticks = itertools.count(step=2)  # Every loop takes two seconds.
    monkeypatch.setattr(calibration, "time", types.SimpleNamespace(perf_counter=ticks.__next__))
    assert calibration.figures("cpu", "cpu", True) == {
        "step_latency": 2 / 8,
        "flops": round(16 * 2 * 16**3 / 2, -3),
        "bandwidth": round(16 * 2 * 4096 / 2, -3),
        "message_latency": 2 / 8,
        "link_bandwidth": round(16 * 1024 / 2, -2),
    }


def test_it_measures_in_the_midst_of_tracing_and_adds_nothing_to_the_program():
    found, spec = {}, PartitionSpec("layers")

    def body(x):
        found.update(calibration.figures("cpu", "cpu", True))
        return x

    with jax.set_mesh(mesh := layer_mesh(4)), jax.transfer_guard("disallow"):
        mapped = jax.shard_map(jax.vmap(body), mesh=mesh, in_specs=spec, out_specs=spec)
        program = jax.jit(mapped).lower(jax.ShapeDtypeStruct((4, 2), jnp.float32)).as_text()
    assert all(0 < x < math.inf for x in machines.Machine(**found))
    assert "while" not in program


def test_a_kind_is_measured_once_and_then_read_from_the_disk(measure, file):
    assert machines.machine(WORK) == MEASURED
    assert json.loads(file.read_text()) == {"format": 1, **DEVICE}
    assert list(file.parent.iterdir()) == [file]
    new_process()
    assert machines.machine(WORK) == MEASURED and measure.call_count == 1


def test_another_version_of_jax_is_measured_anew(measure, monkeypatch):
    machines.machine(WORK)
    new_process()
    monkeypatch.setattr(jax, "__version__", "9.0")
    assert machines.machine(WORK) == MEASURED and measure.call_count == 2


def test_links_are_measured_only_for_a_solve_on_several_attached_devices(measure, cards):
    several = dataclasses.replace(WORK, devices=8)
    assert machines.machine(WORK) == MEASURED and measure.call_count == 1
    assert machines.machine(several) == machines.Machine(**DEVICE, **LINK)
    new_process()
    cards.pop()
    assert machines.machine(several) == MEASURED


def test_the_first_format_is_read(measure, file):
    file.parent.mkdir()
    file.write_text(FORMAT_1)
    assert machines.machine(WORK)[:3] == (7e-6, 1.9e13, 1.4e12) and not measure.called


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\xff",
        "[]",
        '{"format": 1}',
        FORMAT_1.replace(": 1,", ": 2,"),
        *(FORMAT_1.replace("7e-06", x) for x in ("0", "NaN", "Infinity", "null", '"fast"')),
    ],
)
def test_a_broken_cache_is_replaced(text, measure, file):
    file.parent.mkdir()
    file.write_text(text, encoding="latin-1")
    assert machines.machine(WORK) == MEASURED
    assert json.loads(file.read_text()) == {"format": 1, **DEVICE}


def test_a_cache_that_cannot_be_written_is_no_error(measure, file):
    file.parent.write_text("a file in the place of the folder")
    assert machines.machine(WORK) == machines.machine(WORK) == MEASURED
    assert measure.call_count == 1


def test_a_failed_measurement_warns_once_and_is_not_stored(measure, file):
    measure.side_effect = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
    with pytest.warns(UserWarning, match="could not measure the Card 9/X.*Out of memory") as seen:
        assert machines.machine(WORK) == machines.machine(WORK) == machines.ACCELERATOR
    assert len(seen) == 1 and not file.exists()


def test_the_switch_gives_the_fixed_figures_whatever_is_stored(measure, monkeypatch):
    machines.machine(WORK)
    monkeypatch.setenv("LPJAX_CALIBRATE", "0")
    assert machines.machine(WORK) == machines.ACCELERATOR
    monkeypatch.setenv("LPJAX_CALIBRATE", "off")
    with pytest.raises(ValueError, match="LPJAX_CALIBRATE must be one of '0', '1', not 'off'"):
        machines.machine(WORK)


@pytest.mark.parametrize(
    ("platform", "kind", "fixed"),
    [
        ("cpu", "cpu", machines.CPU),
        ("gpu", "h100", machines.H100),
        ("gpu", "", machines.ACCELERATOR),
        ("tpu", "TPU v99", machines.ACCELERATOR),
    ],
)
def test_a_cpu_and_absent_devices_keep_their_fixed_figures(platform, kind, fixed, file):
    assert machines.machine(dataclasses.replace(WORK, platform=platform, device_kind=kind)) == fixed
    assert not file.parent.exists()


def test_the_measured_figures_decide_the_choice(measure, cards):
    assert not isinstance(lpjax.Auto()._choose(WORK), lpjax.Serial)
    measure.side_effect = lambda *_: {**DEVICE, "step_latency": 1e-9, "flops": 1e9}
    cards[0].device_kind = "slow"
    slow = dataclasses.replace(WORK, device_kind="slow")
    assert isinstance(lpjax.Auto()._choose(slow), lpjax.Serial)


def test_the_expected_device_is_the_default_one_unless_there_is_a_mesh(monkeypatch):
    cpu, card = jax.devices()[0], types.SimpleNamespace(platform="gpu", device_kind="card")
    mesh = layer_mesh(2)
    monkeypatch.setattr(jax, "devices", lambda backend=None: [cpu if backend == "cpu" else card])
    assert machines.expected_device(None) == ("gpu", "card")
    assert machines.expected_device(mesh) == ("cpu", "cpu")
    for default in (cpu, "cpu"):
        with jax.default_device(default):
            assert machines.expected_device(None) == ("cpu", "cpu")


def test_a_job_without_a_shared_store_uses_the_fixed_figures(measure, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    assert machines.machine(WORK) == machines.ACCELERATOR and not measure.called


MEMBER = """
import json, os, sys, jax
from lpjax.solvers._planning import calibration

address, rank = sys.argv[1], int(sys.argv[2])
jax.config.update("jax_cpu_collectives_implementation", None)  # None is needed.
jax.distributed.initialize(
    address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
jax.devices()
store = calibration._job_store()
calibration._MATRIX_SIDE = calibration._STREAM_BYTES = 64

# Process 1 asks first and alone. Process 0 asks later, with calibration switched off.
if rank == 0:
    store.blocking_key_value_get("asked", 100_000)
    os.environ["LPJAX_CALIBRATE"] = "0"
in_turn = calibration.figures("cpu", "cpu", True)
if rank == 1:
    store.key_value_set("asked", "yes")


def own_figures(*_):
    store.wait_at_barrier("both are measuring", 100_000)
    return {"flops": rank + 1.0}


os.environ["LPJAX_CALIBRATE"] = "1"
calibration._attached, calibration._measure = lambda *_: ["card"], own_figures
print(json.dumps([in_turn, calibration.figures("gpu", "card", False)]))
jax.distributed.shutdown()
"""


def test_the_processes_of_a_job_agree_whether_they_ask_in_turn_or_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with contextlib.ExitStack() as cleanup:
        processes = []
        for rank in "01":
            monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / rank))
            command = [sys.executable, "-c", MEMBER, address, rank]
            process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            processes.append(cleanup.enter_context(process))
            cleanup.callback(process.kill)
        first, second = (
            json.loads(x.communicate(timeout=200)[0].splitlines()[-1]) for x in processes
        )
    assert first == second
    assert first[0].keys() == DEVICE.keys() and first[1]["flops"] in (1, 2)
