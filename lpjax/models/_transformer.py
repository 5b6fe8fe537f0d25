"""A causal language model with the architecture of GPT-2."""

import functools
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from lpjax import layers, solvers
from lpjax._checks import check_count, check_flags, check_positive
from lpjax.layers.internal import Shape
from lpjax.models._buffer import checked_buffer, run_buffered
from lpjax.models._model import AUTO, Solve, has_mesh
from lpjax.models._own_coarse import unpacking
from lpjax.models._penalty import weighted
from lpjax.models._tokens import checked_tokens, embed
from lpjax.models._transformer_block import Block, init_block, init_norm, normal


@dataclass(frozen=True)
class Transformer:
    """Maps integer tokens (batch, tokens) to the logits of each next one.

    The weights have the keys "embedding", "positions", "layers", "norm" and, unless `tied`,
    "head". "layers" holds all `depth` blocks, those of the buffer too.

    This is GPT-2's architecture: learned positions, causal pre-norm blocks and a last layer norm. A
    step is `u + dt * (block(u) - u)`, so every coarse rule applies.

    Args:
        context: The most tokens in a sequence.
        hidden: The width inside each MLP; by default `4 * width`.
        tied: Use the embedding as the head.
        dropout: The share of values that training drops, from the embedded tokens, the attention
            weights and both branches of each block.
        buffer: How many of the first and of the last blocks run serially, outside the solve. It
            changes neither the weights nor the function.
        t_final: Each block adds `t_final / depth` of its increment; by default all of it.
        epsilon: Added to the variance in layer normalisation.
    """

    vocabulary: int
    width: int
    heads: int
    depth: int
    context: int
    _: KW_ONLY
    hidden: int | None = None
    tied: bool = True
    dropout: float = 0.0
    buffer: tuple[int, int] = (0, 0)
    t_final: float | None = None
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        for name in ("vocabulary", "width", "heads", "depth", "context"):
            check_count(name, getattr(self, name))
        if self.width % self.heads:
            raise ValueError(f"heads must divide the width {self.width}, got {self.heads}")
        if self.hidden is not None:
            check_count("hidden", self.hidden)
        if self.t_final is not None:
            check_positive("t_final", self.t_final)
        check_positive("epsilon", self.epsilon)
        check_flags(tied=self.tied)
        if not isinstance(self.dropout, Real) or not 0 <= self.dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, got {self.dropout!r}")
        object.__setattr__(self, "buffer", checked_buffer(self.buffer, self.depth))

    def init(
        self, key: Array, input_shape: Shape, dtype: DTypeLike = jnp.float32
    ) -> dict[str, Any]:
        """Draw fresh weights, which serve every `input_shape` up to `(context,)`.

        Their variance is 1 / width. With GPT-2's fixed spread of 0.02, a narrow model stalls.
        """
        self.output_shape(input_shape)
        if not jnp.issubdtype(dtype, jnp.floating):
            raise ValueError(f"weights need a floating-point dtype, got {jnp.dtype(dtype)}")
        embedding, positions, blocks, head = jax.random.split(key, 4)
        hidden = self.hidden or 4 * self.width
        init_blocks = jax.vmap(lambda key: init_block(key, self.width, hidden, self.depth, dtype))

        def table(key: Array, rows: int) -> dict[str, Array]:
            return {"w": normal(key, (rows, self.width), self.width**-0.5, dtype)}

        return {
            "embedding": table(embedding, self.vocabulary),
            "positions": table(positions, self.context),
            "layers": init_blocks(jax.random.split(blocks, self.depth)),
            "norm": init_norm(self.width, dtype),
        } | ({} if self.tied else {"head": table(head, self.vocabulary)})

    def init_state(self, input_shape: Shape, dtype: DTypeLike = jnp.float32) -> dict[str, Any]:
        """Return `{}`: there are no statistics."""
        return {}

    def output_shape(self, input_shape: Shape) -> Shape:
        """Return (tokens, vocabulary)."""
        if len(input_shape) != 1 or not 1 <= input_shape[0] <= self.context:
            raise ValueError(
                f"each example must be one sequence of 1 to context={self.context} tokens, "
                f"got examples of shape {tuple(input_shape)}"
            )
        return input_shape[0], self.vocabulary

    def run(
        self,
        params: dict[str, Any],
        state: Any,
        x: ArrayLike,
        *,
        train: bool = False,
        key: Array | None = None,
        solver: solvers.Solver = AUTO,
        adjoint: solvers.Solver | None = None,
        solve: Solve = solvers.solve,
    ) -> tuple[Array, Any]:
        """Return the logits (batch, tokens, vocabulary), and `state` as it is.

        A token outside the vocabulary is an error. Under `jit`, it makes its sequence's logits NaN.
        """
        tokens = checked_tokens(x, self.vocabulary)
        self.output_shape(tokens.shape[1:])
        self._check_weights(params)
        block = Block(self.heads, self.epsilon, self.dropout)
        input_key, keys = self._dropout_keys(train, key)
        # A pipeline splits axis 0, so on a mesh the state goes from block to block batch first.
        swap = functools.partial(jnp.swapaxes, axis1=0, axis2=int(has_mesh(solver, adjoint)))

        def unpack(coarse: Any, layer: Any, u: Array, dt: Array) -> Array:
            return swap(jnp.moveaxis(coarse(layer[0], jnp.moveaxis(swap(u), 0, -1), dt), -1, 0))

        def solve_middle(blocks: Any, u: Array) -> tuple[Array, None]:
            count = self.depth - sum(self.buffer)
            solution = unpacking(solve, unpack)(
                lambda layer, u, dt: swap(block.step(layer, swap(u), dt)),
                blocks,
                swap(u),
                t_final=None if self.t_final is None else self._dt * count,
                solver=solver,
                adjoint=adjoint,
            )
            return swap(solution.final), None

        table = jnp.asarray(params["embedding"]["w"])
        embedded = embed(table, tokens)
        embedded += params["positions"]["w"][: tokens.shape[1]]
        if input_key is not None:
            embedded *= block.mask(input_key, embedded.shape).astype(embedded.dtype)
        u, _ = run_buffered(
            lambda layer, u, dt: (block.step(layer, u, dt), None),
            (params["layers"], keys),
            embedded.transpose(2, 0, 1),
            self._dt,
            self.buffer,
            solve_middle,
        )
        features = block.normalise(params["norm"], u.reshape(self.width, -1))
        logits = (table if self.tied else params["head"]["w"]) @ features
        return logits.T.reshape(*tokens.shape, self.vocabulary), state

    def penalty(
        self, params: dict[str, Any], *, tikhonov: ArrayLike = 0.0, time_derivative: ArrayLike = 0.0
    ) -> Array:
        """Return the weighted penalties on the weights' size and on their change with depth."""
        size = weighted("tikhonov", tikhonov, lambda: layers.tikhonov(params))
        change = functools.partial(layers.time_derivative, params["layers"], self._dt)
        return size + weighted("time_derivative", time_derivative, change)

    @property
    def _dt(self) -> float:
        return 1.0 if self.t_final is None else self.t_final / self.depth

    def _check_weights(self, params: dict[str, Any]) -> None:
        """Slices and look-ups would pass over weights of another depth or vocabulary."""
        wanted, given = (
            {jax.tree_util.keystr(path): np.shape(x) for path, x in jax.tree.leaves_with_path(tree)}
            for tree in (weight_shapes(self), params)
        )
        for name in wanted | given:
            if wanted.get(name) != given.get(name):
                raise ValueError(
                    f"params{name} has the shape {given.get(name)}, "
                    f"but this transformer needs {wanted.get(name)}"
                )

    def _dropout_keys(self, train: bool, key: Array | None) -> tuple[Array | None, Array | None]:
        """One for the input, and one for each block, which fixes its masks through all cycles."""
        if not (train and self.dropout):
            return None, None
        if key is None:
            raise ValueError("training with dropout needs a key")
        keys = jax.random.split(key, self.depth + 1)
        return keys[0], keys[1:]


@functools.lru_cache(maxsize=32)
def weight_shapes(model: Transformer) -> Any:
    """The model's weights, as shapes and dtypes."""
    return jax.eval_shape(lambda: model.init(jax.random.key(0), (1,)))
