"""The cycles that the blocks of a pretrained GPT-2 need. Needs `pip install ".[gpt2]"`."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from experiments import _study
from experiments._study import Row
from lpjax import Gradient, Serial, Solution, Solver, formats, layers, solve, value_and_grad
from lpjax.benchmark.internal import fixed_cycles
from lpjax.models import Transformer
from lpjax.solvers.internal import relative_error

TEXT = (
    "The train left the station a few minutes after nine. By the time it reached the coast, the "
    "sun had come out, and most of the passengers had fallen asleep. A woman near the window was "
    "reading a letter from her brother."
)
PROMPT = "The capital of France is Paris, and the capital of Italy is"
ERRORS = (1e-2, 1e-4)
FACTOR = 2  # So few blocks leave room for nothing coarser.


class Settings(NamedTuple):
    name: str
    rules: tuple[str, ...]
    buffers: tuple[tuple[int, int], ...]


FULL = Settings("openai-community/gpt2", ("sum", "mean", "inject", "identity"), ((0, 0), (1, 1)))
QUICK = Settings("distilbert/distilgpt2", ("sum",), ((0, 0),))

# (solver, the previous result or None) -> (what is compared, the result)
Pass = Callable[[Solver, Any], tuple[Any, Any]]


def _loss(logits: Array, tokens: Array) -> Array:
    return layers.sparse_cross_entropy(logits[:, :-1], tokens[:, 1:]).mean()


def demonstrate(model: Transformer, params: Any, tokenizer: Any, new_tokens: int = 8) -> None:
    """Show that the weights are loaded right: a wrong layout would give nonsense."""
    logits = jax.jit(lambda params, x: model.run(params, {}, x, solver=Serial())[0])
    text = np.array([tokenizer.encode(TEXT).ids])
    perplexity = np.exp(_loss(logits(params, text), jnp.asarray(text)))
    print(f"Perplexity on {text.size} tokens: {perplexity:.1f}; guessing gives {model.vocabulary}")
    tokens = list(map(int, tokenizer.encode(PROMPT).ids))
    for _ in range(new_tokens):
        padded = np.pad(tokens, (0, text.size - len(tokens)))  # One shape compiles once.
        tokens.append(int(logits(params, padded[None])[0, len(tokens) - 1].argmax()))
    print(f"Greedy continuation: {tokenizer.decode(tokens)!r}")


def _forward(model: Transformer, params: Any, tokens: Array) -> Pass:
    """Compares the logits less their means, which are large and change no prediction."""

    def run(params: Any, solver: Solver, guess: Solution | None) -> tuple[Array, Solution]:
        solutions = []

        def warm_solve(*args: Any, **options: Any) -> Solution:
            solutions.append(solve(*args, **options, guess=guess))
            return solutions[0]

        logits, _ = model.run(params, {}, tokens, solver=solver, solve=warm_solve)
        return logits - logits.mean(-1, keepdims=True), solutions[0]

    compiled = jax.jit(run, static_argnames="solver")
    return lambda solver, guess: compiled(params, solver, guess)


def _adjoint(model: Transformer, params: Any, tokens: Array) -> Pass:
    """After an exact forward pass, compares the gradient of the blocks' biases and gains.

    They sample the adjoint in every block, at a small part of the cost of the matrices.
    """

    def run(params: Any, solver: Solver, guess: Gradient | None) -> tuple[Any, Gradient]:
        def loss(vectors: Any, solve: Any) -> Array:
            blocks = {name: p | vectors[name] for name, p in params["layers"].items()}
            options = {"solver": Serial(), "adjoint": solver, "solve": solve}
            return _loss(model.run(params | {"layers": blocks}, {}, tokens, **options)[0], tokens)

        vectors = {
            name: {key: x for key, x in p.items() if key != "w"}
            for name, p in params["layers"].items()
        }
        result = value_and_grad(loss)(vectors, guess=guess)
        return result.grad, result

    compiled = jax.jit(run, static_argnames="solver")
    return lambda solver, guess: compiled(params, solver, guess)


def measure(model: Transformer, params: Any, tokens: Array, settings: Settings) -> Iterator[Row]:
    for name, make_pass in ("forward", _forward), ("adjoint", _adjoint):
        exact, _ = make_pass(model, params, tokens)(Serial(), None)
        for buffer, rule in itertools.product(settings.buffers, settings.rules):
            run = make_pass(dataclasses.replace(model, buffer=buffer), params, tokens)
            intervals = -(-(model.depth - sum(buffer)) // FACTOR)
            result = None
            for cycles in range(intervals + 1):
                # The first guess alone, and then one more cycle from each result.
                solver = fixed_cycles(min(cycles, 1), factor=FACTOR, levels=2, coarse=rule)
                actual, result = run(solver, result)
                error = relative_error(actual, exact)
                yield {
                    "pass": name,
                    "buffer": "{}+{}".format(*buffer),
                    "intervals": intervals,
                    "rule": rule,
                    "cycles": cycles,
                    "error": error,
                }
                if error <= min(ERRORS):
                    break


def summarise(rows: Sequence[Row]) -> Iterator[Row]:
    for buffer, same_buffer in _study.groups(rows, "buffer").items():
        for rule, same_rule in _study.groups(same_buffer, "rule").items():
            yield {"buffer": buffer, "intervals": same_rule[0]["intervals"], "rule": rule} | {
                f"{name}_{error:.0e}": next((r["cycles"] for r in run if r["error"] <= error), None)
                for name, run in _study.groups(same_rule, "pass").items()
                for error in ERRORS
            }


def plot(rows: Sequence[Row]) -> Figure:
    passes = _study.groups(rows, "pass")
    figure, panels = _study.panels(len(passes), sharey=True)
    for axes, (name, same_pass) in zip(panels, passes.items(), strict=True):
        buffers = _study.groups(same_pass, "buffer").items()
        for line, (buffer, same_buffer) in zip(itertools.cycle(["-", "--"]), buffers):
            for colour, (rule, run) in enumerate(_study.groups(same_buffer, "rule").items()):
                points = _study.columns(run, "cycles", "error")
                axes.semilogy(*points, f"C{colour}.{line}", label=f"{rule}, buffer {buffer}")
        axes.set(title=name, xlabel="cycles")
    panels[0].set(ylabel="relative error")
    figure.legend(handles=panels[0].lines, loc="outside right center", frameon=False)
    return figure


def _tokenizer(name: str) -> Any:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    local = Path(name).expanduser() / "tokenizer.json"
    file = local if local.parent.is_dir() else hf_hub_download(name, local.name)
    tokenizer = Tokenizer.from_file(str(file))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1


def main(argv: list[str] | None = None) -> None:
    parser = _study.parser(__doc__)
    parser.add_argument("--model", metavar="NAME", help=f"or a folder (default: {FULL.name})")
    options = parser.parse_args(argv)
    settings = QUICK if options.quick else FULL
    name = options.model or settings.name
    try:
        (model, params), tokenizer = formats.read_gpt2(name), _tokenizer(name)
    except (ImportError, OSError, ValueError) as error:
        parser.error(str(error))
    demonstrate(model, params, tokenizer)
    rows = list(measure(model, params, jnp.array([tokenizer.encode(TEXT).ids]), settings))
    print("Cycles to each relative error. With as many as intervals, MGRIT is merely serial.")
    _study.show(list(summarise(rows)))
    _study.report("gpt2", rows, plot, options.out)


if __name__ == "__main__":
    main()
