"""`on_failure="raise"`: a check at run time, and results that are useless if it fails.

JAX's callbacks need a CPU device, and leave the effect of an exception undefined. So the check is
lowered as the run-time errors of `checkify` are, and the results do not rely on it to raise.
"""

import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core
from jax.interpreters import batching, mlir

from lpjax.solvers._core.chain import Chain
from lpjax.solvers._core.status import Progress
from lpjax.solvers._core.trips import unless
from lpjax.solvers._trees import is_continuous

T = TypeVar("T")


def raise_unless_converged(chain: Chain, found: T, progress: Progress) -> tuple[T, Progress]:
    """Both arguments, which now depend on the check, so that the compiler cannot drop it."""
    method = type(chain.loop.plan.method).__name__
    which = "adjoint" if chain.loop.is_adjoint else "forward"

    def check(_: Array, progress: Progress) -> Progress:
        return Progress(*_check_p.bind(*progress, method=method, which=which))

    # A solve that converges never calls the host.
    progress = unless(chain.loop, progress.converged.all(), check, progress)
    passed = progress.converged.all()
    found = jax.tree.map(lambda x: jnp.where(passed, x, _poison(x, chain.ring.size)), found)
    return found, progress


def _poison(x: Array, devices: int) -> Any:
    if is_continuous(x):
        return np.array(np.nan, x.dtype)
    if jnp.issubdtype(x.dtype, jnp.integer):  # The devices' shares are added, and must not wrap.
        return np.array(jnp.iinfo(x.dtype).max // devices, x.dtype)
    return jnp.zeros_like(x)


def _complain(*leaves: Any, method: str, which: str) -> tuple[Any, ...]:
    progress = Progress(*jax.tree.map(np.asarray, leaves))
    if not (failed := ~progress.converged).any():
        return leaves
    size, cycles = progress.residual[failed].max(), progress.iterations[failed].max()
    advice = "Raise max_iterations or rtol, or use" if np.isfinite(size) else "Use"
    raise RuntimeError(
        f"{method} did not converge: the {which} residual is {size:.3g} after {cycles} cycles. "
        f"{advice} on_failure='serial' to finish such solves exactly."
    )


def _lower(context: Any, *leaves: Any, **words: str) -> Any:
    callback, types = functools.partial(_complain, **words), context.avals_in
    # With no sharding of its own it runs on every device, so no process is left waiting.
    return mlir.emit_python_callback(
        context, callback, None, leaves, types, types, has_side_effect=False, returns_token=False
    )[0]


def _batch(axis: Any, leaves: Any, dims: Any, **words: str) -> tuple[Any, Any]:
    if any(dim is not None for dim in dims):
        leaves = [batching.bdim_at_front(*x, axis.size) for x in zip(leaves, dims, strict=True)]
        dims = [0] * len(leaves)
    return _check_p.bind(*leaves, **words), dims


_check_p = core.Primitive("lpjax_check")
_check_p.multiple_results = True
_check_p.def_impl(_complain)
_check_p.def_abstract_eval(lambda *types, **_: types)
batching.fancy_primitive_batchers[_check_p] = _batch
mlir.register_lowering(_check_p, _lower, cacheable=False)  # On a TPU each has its own channel.
