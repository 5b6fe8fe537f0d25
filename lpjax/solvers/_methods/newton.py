"""Newton's method on all the states at once."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh

from lpjax.solvers._core import options
from lpjax.solvers._core.chain import Chain, left_ends
from lpjax.solvers._core.interface import Iterate, Iterative
from lpjax.solvers._core.residual import real_points
from lpjax.solvers._core.status import Status
from lpjax.solvers._trees import (
    Leaves,
    indices,
    is_continuous,
    pick,
    precision,
    put,
    repeated,
    row,
    select,
)

# The most bytes of Jacobians at one time, and the most steps. The time to compile an associative
# scan grows with its length, but an accelerator pays for the kernels of every block.
_BLOCK_ON_CPU, _BLOCK_ELSEWHERE = (2**24, 4096), (2**28, 2**16)
_WIDEST_DENSE = 1024
_HARMLESS_DRIFT = 2**-16
_MOST_PROBES = 16  # of a diagonal


@dataclasses.dataclass(frozen=True)
class Newton(Iterative):
    """Linearises every step about a guess, and solves that affine chain by an associative scan.

    It suits narrow states that do not forget, on an accelerator. An affine body takes one dense
    iteration. A step that would leave the range of the states is cut back if that fits better.
    In float32, a chain of more than 128 intervals starts with one more solve, which `iterations`
    does not count, because rounding adds up along the first.

    Args:
        jacobian: "dense" costs the cube of the state's size in each step, or of one example's if
            the examples do not affect each other, and is limited to 1,024 numbers. "diagonal" is
            cheap and needs more iterations. Both give the true gradient.
        max_iterations, rtol, on_failure, axis: as for `MGRIT`.
        mesh: split the steps over the devices along `axis`, which take turns in each iteration.
        interval: take this many steps as one, so that only the states between intervals are
            unknowns. A recurrence that forgets then needs fewer iterations.
    """

    jacobian: str = "dense"
    max_iterations: int = 64
    rtol: float | None = None
    on_failure: str = "serial"
    mesh: Mesh | None = None
    axis: str = "layers"
    _: dataclasses.KW_ONLY
    interval: int = 1

    vectorize = True
    by_example = True
    patience = 16  # Far from the solution, the residual may stand still for a while.

    def __post_init__(self) -> None:
        options.one_of("jacobian", self.jacobian, ("dense", "diagonal"))
        options.whole_number("interval", self.interval, 1)
        super().__post_init__()

    def spacing(self, depth: int) -> int:
        return self.interval

    def declines(self, chain: Chain) -> Status | None:
        sizes = [n for x in chain.start for n in x.shape]
        if not (chain.vectorize and all(isinstance(n, int) for n in sizes)):
            return Status.NO_JACOBIAN
        width = _Vectors(chain).width
        if width == 0 or (self.jacobian == "dense" and width > _WIDEST_DENSE):
            return Status.NO_JACOBIAN
        try:
            jax.eval_shape(lambda: self._slope(_Vectors(chain), jnp.int32(0), chain.start))
        except (NotImplementedError, TypeError, ValueError):
            return Status.NO_JACOBIAN
        return None

    def start(self, chain: Chain, guess: Leaves | None) -> Iterate:
        return Iterate(guess or repeated(chain.typical_state, chain.intervals))

    def _iterations_to_start(self, chain: Chain) -> int:
        # The rounding of a solve from far away adds up along the chain, in jumps too small to see.
        drift = precision(chain.start) * chain.depth / chain.spacing
        return int(self.jacobian == "dense" and drift > _HARMLESS_DRIFT)

    def improve(self, chain: Chain, iterate: Iterate, ends: Leaves) -> Iterate:
        vectors, points = _Vectors(chain), iterate.points
        lefts = left_ends(chain.incoming(points), points)
        old, reached = map(jax.vmap(vectors.of), (points, ends))

        def corrected(incoming: Leaves) -> Array:
            change = vectors.of(incoming) - vectors.of(row(lefts, 0))
            pushes = self._pushes(vectors, lefts, _finite(reached - old), _finite(change))
            return jnp.where(jnp.isfinite(reached + pushes), reached + pushes, reached)

        def as_points(new: Array) -> Leaves:
            return jax.vmap(vectors.into)(ends, new)

        new = corrected(chain.relay(lambda state: row(as_points(corrected(state)), len(old) - 1)))
        if chain.affine and self.jacobian == "dense":
            return Iterate(as_points(new))
        is_finite = jnp.isfinite(reached)
        low = reached.min(0, where=is_finite, initial=jnp.inf)
        high = reached.max(0, where=is_finite, initial=-jnp.inf)
        clipped = jnp.where(is_finite, jnp.clip(new, low, high), new)

        def misfit(candidate: Array) -> Array:
            jumps = jax.vmap(vectors.of)(chain.relax(as_points(candidate))) - candidate
            real = jnp.reshape(real_points(chain), (-1, 1, 1))
            return abs(jumps).sum((0, 2), where=real & is_finite)[:, None]

        both = jnp.stack([new, clipped])
        full, cut_back = lax.map(misfit, both, batch_size=None if chain.loop.plan.for_cpu else 2)
        return Iterate(as_points(jnp.where(full <= cut_back, new, clipped)))

    def _pushes(self, vectors: "_Vectors", lefts: Leaves, jumps: Array, change: Array) -> Array:
        """How far each end moves with its left state, if `change[i] = push[i] + jump[i]`."""
        count = len(jumps)
        size = jumps[0].nbytes * (vectors.width if self.jacobian == "dense" else _MOST_PROBES)
        most_bytes, longest = _BLOCK_ON_CPU if vectors.chain.loop.plan.for_cpu else _BLOCK_ELSEWHERE
        blocks = -(-count // min(max(most_bytes // size, 1), longest))
        # The last block is filled up with repeats, whose results are dropped.
        steps = jnp.minimum(indices(blocks * -(-count // blocks)), count - 1).reshape(blocks, -1)

        def block(change: Array, steps: Array) -> tuple[Array, Array]:
            slopes = jax.vmap(lambda i: self._slope(vectors, i, row(lefts, i)))(steps)
            own = jumps[steps].at[0].add(_times(slopes[0], change))
            changes = lax.associative_scan(_compose, (slopes, own))[1]
            return changes[-1], _times(slopes, jnp.concatenate([change[None], changes[:-1]]))

        return lax.scan(block, change, steps)[1].reshape(-1, *change.shape)[:count]

    def _slope(self, vectors: "_Vectors", i: Array, state: Leaves) -> Array:
        """Each example's Jacobian of interval `i`, or its diagonal."""
        at, width = vectors.of(state), vectors.width

        def step(x: Array) -> Array:
            return vectors.of(vectors.chain.cross(i, vectors.into(state, x)))

        # In a wide diagonal, entries share a probe, and so take in some of their neighbours'.
        count = width if self.jacobian == "dense" else min(width, _MOST_PROBES)
        probes = (indices(width) % count == indices(count)[:, None]).astype(at.dtype)
        push = functools.partial(jax.jvp, step, (at,))
        columns = _finite(jax.vmap(lambda v: push((jnp.zeros_like(at) + v,))[1], 0, -1)(probes))
        return columns if self.jacobian == "dense" else (columns * probes.T).sum(-1)


class _Vectors:
    """The floats of a state as real numbers with the axes (example, entry)."""

    def __init__(self, chain: Chain) -> None:
        self.chain, self._floats = chain, [is_continuous(x) for x in chain.start]
        self._examples = math.prod(chain.batch)
        self._widths = [
            x.size // max(self._examples, 1) * (1 + jnp.iscomplexobj(x))
            for x in pick(chain.start, self._floats)
        ]
        self.width = sum(self._widths)

    def of(self, state: Leaves) -> Array:
        parts = [
            jnp.stack([x.real, x.imag], -1) if jnp.iscomplexobj(x) else x
            for x in pick(state, self._floats)
        ]
        dtype = functools.reduce(jnp.promote_types, (x.dtype for x in parts), jnp.dtype("float32"))
        rows = zip(parts, self._widths, strict=True)
        return jnp.concatenate([x.reshape(self._examples, n).astype(dtype) for x, n in rows], 1)

    def into(self, state: Leaves, vector: Array) -> Leaves:
        def leaf(like: Array, x: Array) -> Array:
            x = lax.complex(x[:, ::2], x[:, 1::2]) if jnp.iscomplexobj(like) else x
            return x.reshape(like.shape).astype(like.dtype)

        parts = lax.split(vector, self._widths, 1)
        return put(state, self._floats, map(leaf, pick(state, self._floats), parts))


def _times(slope: Array, x: Array) -> Array:
    if slope.ndim == x.ndim:
        return slope * x
    return jnp.einsum("...ij,...j->...i", slope, x, precision="highest")


def _compose(first: Any, second: Any) -> tuple[Array, Array]:
    (a, b), (c, d) = first, second
    return c * a if a.ndim == b.ndim else jnp.matmul(c, a, precision="highest"), _times(c, b) + d


def _finite(x: Array) -> Array:
    return select(jnp.isfinite(x), x, jnp.zeros_like(x))
