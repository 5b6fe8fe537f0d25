"""The caller's step on flat arrays: checking it, and tracing it into a closed body."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from lpjax._varying import vary, varying_axes
from lpjax.solvers._api.inputs import Structure, flatten
from lpjax.solvers._devices.distribute import unsplit
from lpjax.solvers._methods.mgrit.downsample import Downsample
from lpjax.solvers._methods.pipeline.coupling import coupling
from lpjax.solvers._methods.pipeline.microbatches import Split
from lpjax.solvers._programs.body import Body, Operands, Results
from lpjax.solvers._programs.workload import batch_size
from lpjax.solvers._trees import Leaves, PyTree, blend, cut, pick, put, row, types_of


class Traced(NamedTuple):
    body: Body
    closure: Leaves
    ys: Structure


@dataclasses.dataclass(frozen=True)
class Step:
    """`function(p, u, dt)` returns the next state and the `ys`. Its one shared operand is `dt`.

    Attributes:
        timed: it is the step of a `solve`. The body of a scan has no use for `dt`, and its types
            stay those that `lax.scan` gives.
        uneven: the last of the `xs` is the step's own size, which `dt` multiplies.
    """

    function: Callable[[PyTree, PyTree, Any], tuple[PyTree, PyTree]]
    xs: Structure
    state: Structure
    timed: bool
    uneven: bool = False

    def trace(self, types: Operands) -> Traced:
        """Trace once, or again if the state takes a wider type than it starts with."""
        found: dict[str, Any] = {}

        def checked(*operands: Leaves) -> Results:
            shared, state, _ = operands
            after, ys, found["ys"] = self._apply(*operands)
            found["types"] = types_of(self._settled(Operands(*operands), after))
            if found["types"] != types:
                return Results(state, [], [])
            after = list(map(_like, self.state.names, state, after))
            return Results(after, vary(ys, varying_axes(shared)), [])

        while True:
            body, closure = Body.trace(checked, types)
            if found["types"] == types:
                return Traced(body, closure, found["ys"])
            types = found["types"]

    def long_steps(
        self, body: Body, shared: Leaves, rules: Iterable[Any]
    ) -> tuple[dict[Hashable, Body], Leaves]:
        """`Loop.long_steps` for these coarse rules, and `shared` with what they close over."""
        _, state, xs = body.input_types
        span = jax.typeof(jnp.asarray(1.0))

        def traced(step: Callable[[Leaves, Leaves, Leaves, Array], Leaves]) -> tuple[Body, Leaves]:
            def long(shared: Leaves, state: Leaves, xs: Leaves) -> Results:
                return Results(step(shared, state, xs[1:], xs[0]), [], [])

            return Body.trace(long, Operands(types_of(shared), state, [span, *xs]))

        def own(shared: Leaves, state: Leaves, xs: Leaves, span: Array) -> Leaves:
            if self.timed:
                return body([shared[0] * span, *shared[1:]], state, xs).state
            return blend(state, body(shared, state, xs).state, span)

        bodies: dict[Hashable, Body] = {None: traced(own)[0]}
        for rule in dict.fromkeys(x for x in rules if not isinstance(x, str)):
            function = rule._around(self._with_dt) if isinstance(rule, Downsample) else rule
            other = dataclasses.replace(self, function=lambda *args, f=function: (f(*args), None))

            def stand_in(
                shared: Leaves, state: Leaves, xs: Leaves, span: Array, other: Step = other
            ) -> Leaves:
                after = other._apply([shared[0] * span], state, xs)[0]
                return list(map(_like, self.state.names, state, after))

            try:
                bodies[rule], closure = traced(stand_in)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"coarse={rule!r} does not suit this state: {error}") from error
            # They only speed the iterations, so they get no gradient.
            shared = [*shared, *lax.stop_gradient(closure)]
        return bodies, shared

    def coupling(self, operands: Operands, ys: Sequence[Any], count: int) -> str | None:
        """Why the batch cannot be split into `count` parts, if so."""
        shared, state, xs = operands
        split, reasons = Split.of(types_of(state), ys, count), []

        def look() -> None:
            # To the check, the `ys` are leaves of the state that no step reads.
            def step(leaves: Leaves) -> Leaves:
                after, outputs, _ = self._apply(shared, leaves[: len(state)], weights)
                return after + outputs if ys else after

            weights = row(unsplit(xs), 0)
            reasons.append(coupling(step, [*state, *ys], split.batched, split.part))

        jax.eval_shape(look)
        return reasons[0]

    def keeps_apart(self, operands: Operands, own: list[bool]) -> bool:
        """Whether the examples are independent, if the `own` inputs have a row for each."""
        (shared, state, xs), reasons = operands, []

        def look() -> None:
            def step(leaves: Leaves) -> Leaves:
                before, given = cut(leaves, len(state))
                return self._apply(shared, before, put(inputs, own, given))[0] + given

            inputs = row(unsplit(xs), 0)
            leaves = [*state, *pick(inputs, own)]
            reasons.append(coupling(step, leaves, [x.shape[:1] == (size,) for x in leaves], size))

        size = batch_size(state)
        jax.eval_shape(look)
        return reasons[0] is None

    def _with_dt(self, p: PyTree, u: PyTree, dt: Any) -> PyTree:
        after = self.function(p, u, dt)[0]
        return after if self.timed else jax.tree.map(lambda a, b: blend([a], [b], dt)[0], u, after)

    def _apply(self, shared: Leaves, state: Leaves, xs: Leaves) -> tuple[Leaves, Leaves, Structure]:
        dt = shared[0]
        if self.uneven:
            xs, dt = xs[:-1], dt * xs[-1]
        after, ys = self.function(self.xs.build(xs), self.state.build(state), dt)
        leaves, structure = flatten(after, "the step's result")
        if structure.treedef != self.state.treedef:
            raise TypeError(
                f"step must return a state with the structure of u0, {self.state.treedef}, but "
                f"returned {structure.treedef}. Unlike the body of a scan, it returns the next "
                "state alone."
            )
        return leaves, *flatten(ys, "ys")

    def _settled(self, operands: Operands, after: Leaves) -> Operands:
        """Python numbers take the type that the step turns them into, as in a scan."""

        def settle(old: Array, new: Array) -> Array:
            dtype = jnp.result_type(old, new.dtype)
            if jax.typeof(old).weak_type and (self.timed or old.dtype != new.dtype):
                old = lax.convert_element_type(old, dtype)
            return vary(old, varying_axes(new))

        operands = operands._replace(state=list(map(settle, operands.state, after)))
        # Casting the weights here keeps a sum over devices out of every step's VJP.
        return vary(operands, varying_axes(operands.state)) if self.timed else operands


def _like(name: str, old: Array, new: Array) -> Array:
    if new.shape != old.shape:
        raise ValueError(
            f"step changes the shape of {name} from {old.shape} to {new.shape}. Layers that "
            "reshape the state belong before or after the solve."
        )
    dtype = jnp.result_type(new, old) if jax.typeof(new).weak_type else new.dtype
    if dtype != old.dtype:
        raise TypeError(
            f"step changes the dtype of {name} from {old.dtype} to {dtype}. Give u0, params and "
            "t_final matching dtypes, or cast the step's result."
        )
    return vary(new if new.dtype == dtype else new.astype(dtype), varying_axes(old))
