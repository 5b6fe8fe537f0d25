import gc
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
# Tracing makes many small objects, and JAX does work of its own at every collection.
gc.set_threshold(50_000, 20, 20)

# Eight virtual devices check the sharded solver; float64 lets tests compare to 1e-10.
jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_enable_x64", True)
jax.devices()  # Or the first test to run `lpjax train devices=N` would change their number.


@pytest.fixture(autouse=True)
def same_draws_in_any_order(request):
    """Rewind a module's `RNG`, so that a test's data do not depend on which tests ran before."""
    rng = getattr(request.module, "RNG", None)
    state = rng and rng.bit_generator.state
    yield
    if rng:
        rng.bit_generator.state = state
