"""Checkpoints of the GPT-2 family, as Hugging Face's `transformers` saves them."""

import importlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lpjax.models import Transformer
from lpjax.models.internal import weight_shapes

# Gives the local path of one of the checkpoint's files, or None if it has no such file.
Fetch = Callable[[str], Path | None]

# Settings that change the function, and the values that `Transformer` computes; first the default.
_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "activation_function": ("gelu_new", "gelu_fast", "gelu_pytorch_tanh"),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "add_cross_attention": (False,),
    "pruned_heads": ({},),
    "quantization_config": (None,),
}
_THEIR_NAMES = {
    "embedding": "wte",
    "positions": "wpe",
    "attention_norm": "ln_1",
    "qkv": "attn.c_attn",
    "attention_out": "attn.c_proj",
    "mlp_norm": "ln_2",
    "mlp_in": "mlp.c_fc",
    "mlp_out": "mlp.c_proj",
    "norm": "ln_f",
    "head": "lm_head",
    "w": "weight",
    "scale": "weight",
    "b": "bias",
    "shift": "bias",
}
_CAUSAL_MASK = re.compile(r"h\.\d+\.attn\.(masked_)?bias")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def read_gpt2(name_or_folder: str | os.PathLike[str]) -> tuple[Transformer, dict[str, Any]]:
    """Read a GPT-2 language model, without dropout, and its weights in float32.

    Args:
        name_or_folder: A folder with `config.json` and `model.safetensors` (or its shards), or
            else a name on the Hugging Face hub, such as "distilbert/distilgpt2".
    """
    fetch = _source(name_or_folder)
    config = fetch("config.json")
    if config is None:
        raise FileNotFoundError(f"{name_or_folder} has no config.json")
    try:
        model = _model(_read_json(config))
        files = _weight_files(fetch)
        tensors = {
            name.removeprefix("transformer."): tensor
            for file in files
            for name, tensor in _read_tensors(file).items()
        }
        return model, _params(model, tensors)
    except ValueError as error:
        raise ValueError(f"{name_or_folder}: {error}") from None


def _source(name_or_folder: str | os.PathLike[str]) -> Fetch:
    folder = Path(name_or_folder).expanduser()
    if folder.is_dir():
        return lambda file: folder / file if (folder / file).is_file() else None
    name = name_or_folder
    if not isinstance(name, str) or folder.exists() or not _HUB_NAME.fullmatch(name):
        raise FileNotFoundError(f"{folder} is not a folder; give the one that has config.json")
    hub = _optional("huggingface_hub")
    errors = _optional("huggingface_hub.errors")

    def download(file: str) -> Path | None:
        try:
            return Path(hub.hf_hub_download(name, file))
        except (errors.EntryNotFoundError, errors.HfHubHTTPError) as error:
            answered = not isinstance(error, errors.LocalEntryNotFoundError)
            if answered and isinstance(error, errors.EntryNotFoundError):
                return None
            raise FileNotFoundError(
                f"{name} is not a folder, and its {file} could not be downloaded: {error}"
            ) from None

    return download


def _optional(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'Reading this checkpoint needs {module}: pip install "lpjax[gpt2]"'
        ) from error


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path.name} is not JSON ({error})") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path.name} is not a JSON object")
    return content


def _model(config: dict[str, Any]) -> Transformer:
    if config.get("model_type") != "gpt2":
        raise ValueError(
            f"model_type is {config.get('model_type')!r}, but only 'gpt2' is supported"
        )
    for key, values in _SUPPORTED.items():
        if config.get(key, values[0]) not in values:
            raise ValueError(f"{key}={config[key]!r} is not supported, only {values[0]!r}")
    try:
        sizes = [
            config[key] for key in ("vocab_size", "n_embd", "n_head", "n_layer", "n_positions")
        ]
    except KeyError as error:
        raise ValueError(f"config.json has no {error}") from None
    return Transformer(
        *sizes,
        hidden=config.get("n_inner"),
        tied=config.get("tie_word_embeddings", True),
        epsilon=config.get("layer_norm_epsilon", 1e-5),
    )


def _weight_files(fetch: Fetch) -> list[Path]:
    if whole := fetch("model.safetensors"):
        return [whole]
    index = fetch("model.safetensors.index.json")
    if index is None:
        raise ValueError(
            "there is no model.safetensors. Pickled weights (pytorch_model.bin) can run code and "
            "are never read; save the model again with safe_serialization=True"
        )
    files = []
    for name in sorted(set(map(str, _read_json(index).get("weight_map", {}).values()))):
        file = fetch(name) if Path(name).name == name else None
        if file is None:
            raise ValueError(f"{index.name} lists {name}, which is not beside it")
        files.append(file)
    return files


def _read_tensors(path: Path) -> dict[str, np.ndarray]:
    safetensors = _optional("safetensors")
    try:
        return _optional("safetensors.numpy").load_file(path)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path.name} is damaged, or not a safetensors file ({error})") from None


def _params(model: Transformer, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    """Move every tensor to its place in the model's weights."""

    def take(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in tensors:
            raise ValueError(f"the tensor {name} is missing")
        tensor = tensors.pop(name)
        if tensor.shape != shape or not jnp.issubdtype(tensor.dtype, jnp.floating):
            raise ValueError(
                f"{name} is {tensor.dtype} of shape {tensor.shape}, "
                f"but config.json asks for floats of shape {shape}"
            )
        return tensor.astype(np.float32, copy=False)

    def leaf(path: tuple[Any, ...], wanted: jax.ShapeDtypeStruct) -> np.ndarray:
        keys = [entry.key for entry in path]
        name = ".".join(_THEIR_NAMES[key] for key in keys if key != "layers")
        if keys[0] != "layers":
            return take(name, wanted.shape)
        return np.stack([take(f"h.{n}.{name}", wanted.shape[1:]) for n in range(model.depth)])

    if model.tied and "lm_head.weight" in tensors:  # Either of the two may be the one kept.
        head = tensors.pop("lm_head.weight")
        if not np.array_equal(head, tensors.setdefault("wte.weight", head)):
            raise ValueError("lm_head differs from wte, though tie_word_embeddings is true")
    params = jax.tree.map_with_path(leaf, weight_shapes(model))
    if unused := sorted(name for name in tensors if not _CAUSAL_MASK.fullmatch(name)):
        raise ValueError(f"a GPT-2 language model has no place for {', '.join(unused[:4])}")
    return jax.device_put(params)
