import subprocess
import sys


def python(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_import_and_bench_load_no_heavy_dependency():
    code = """
import sys, lpjax, lpjax.cli, lpjax.cli._bench
heavy = {"hydra", "matplotlib", "flax", "optax", "orbax.checkpoint", "rich"}
print(sorted(heavy & set(sys.modules)))
"""
    assert python(code) == "[]"


def test_import_changes_no_jax_setting_and_starts_no_back_end():
    code = """
import os, jax
before = dict(jax.config.values), dict(os.environ)
import lpjax
print(before == (dict(jax.config.values), dict(os.environ)))
jax.config.update("jax_num_cpu_devices", 3)
print(len(jax.devices("cpu")))
"""
    assert python(code).split() == ["True", "3"]
