import re
import sys
from pathlib import Path

import pytest

from lpjax.cli import main
from lpjax.data import _limits


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces these limits.")
@pytest.mark.parametrize(("limit", "used"), [("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")])
def test_a_run_beyond_ulimit_is_refused(limit, used, tmp_path, capsys):
    import resource

    mapped = 1024 * int(re.search(rf"{used}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    before = resource.getrlimit(limit := getattr(resource, limit))
    resource.setrlimit(limit, (mapped + 2**31, before[1]))
    try:
        assert 2**30 < _limits.host_memory() < 2**31 + 2**28
        assert main(["train", "model.depth=1048576", f"out={tmp_path}"]) == 1
    finally:
        resource.setrlimit(limit, before)
    assert "GiB of memory" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "limits"),
    [
        ("0::/slurm/job/step", {"slurm/job/memory.max": 5000, "slurm/job/step/memory.max": "max"}),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": 5000, "memory.max": 6000}),
        ("0::/seen/from/the/host", {"memory.max": 5000}),
    ],
)
def test_the_tightest_control_group_counts(line, limits, tmp_path, monkeypatch):
    files = {f"sys/fs/cgroup/{name}": size for name, size in limits.items()}
    for name, text in (files | {"proc/self/cgroup": line}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(_limits, "_ROOT", tmp_path)
    assert _limits.host_memory() == 5000
