import gc
import itertools
import os

import jax
import pytest

# Compiling is nearly all of the tests' time, and these flags halve it. To test the code that users
# get, set XLA_FLAGS to anything, such as an empty string.
QUICK_COMPILATION = [
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
    *["--xla_cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11)),
]
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILATION))
# Every operation would carry a stack trace through the compiler. Child processes inherit this.
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
jax.config.update("jax_traceback_in_locations_limit", 0)
# Tracing makes many small objects, and JAX does work of its own at every collection.
gc.set_threshold(50_000, 20, 20)

# Eight virtual devices check the sharded solver; float64 lets tests compare to 1e-10.
jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_enable_x64", True)
jax.devices()  # Or the first test to run `lpjax train devices=N` would change their number.


def pytest_configure(config):
    for line in (
        "exhaustive: only combines what other tests check, and needs LPJAX_ALL_TESTS=1",
        "diagonal: each value of each `parametrize` runs; other combinations are exhaustive",
    ):
        config.addinivalue_line("markers", line)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for _, group in itertools.groupby(items, lambda item: item.nodeid.partition("[")[0]):
        if (cases := list(group))[0].get_closest_marker("diagonal"):
            mark_off_diagonal(cases)
    if not os.environ.get("LPJAX_ALL_TESTS"):
        config.hook.pytest_deselected(items=list(filter(is_exhaustive, items)))
        items[:] = itertools.filterfalse(is_exhaustive, items)


def is_exhaustive(item):
    return item.get_closest_marker("exhaustive") is not None


def mark_off_diagonal(cases):
    sizes = [len(mark.args[1]) for mark in cases[0].iter_markers("parametrize")]
    places = list(itertools.product(*map(range, sizes)))
    diagonal = {tuple(i % size for size in sizes) for i in range(max(sizes))}
    if len(cases) == len(places):  # Otherwise some were asked for by name.
        for case, place in zip(cases, places, strict=True):
            if place not in diagonal:
                case.add_marker("exhaustive")


@pytest.fixture(autouse=True)
def same_draws_in_any_order(request):
    """Rewind a module's `RNG`, so that a test's data do not depend on which tests ran before."""
    rng = getattr(request.module, "RNG", None)
    state = rng and rng.bit_generator.state
    yield
    if rng:
        rng.bit_generator.state = state
