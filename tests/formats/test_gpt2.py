import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lpjax.formats import read_gpt2
from lpjax.models import Transformer
from tests.models.plain_gpt2 import random_weights

save_file = pytest.importorskip("safetensors.numpy").save_file

MODEL = Transformer(7, width=4, heads=2, depth=11, context=5)  # Block 10 sorts before block 2.
PARAMS = jax.tree.map(np.float32, random_weights(MODEL))
CONFIG = {
    "model_type": "gpt2",
    "vocab_size": 7,
    "n_embd": 4,
    "n_head": 2,
    "n_layer": 11,
    "n_positions": 5,
}


def tensors_of(params):
    norms = {"ln_1": "attention_norm", "ln_2": "mlp_norm"}
    affine = {
        "attn.c_attn": "qkv",
        "attn.c_proj": "attention_out",
        "mlp.c_fc": "mlp_in",
        "mlp.c_proj": "mlp_out",
    }
    tensors = {
        "wte.weight": params["embedding"]["w"],
        "wpe.weight": params["positions"]["w"],
        "ln_f.weight": params["norm"]["scale"],
        "ln_f.bias": params["norm"]["shift"],
    }
    for names, weight, bias in (norms, "scale", "shift"), (affine, "w", "b"):
        for theirs, ours in names.items():
            for n in range(MODEL.depth):
                tensors[f"h.{n}.{theirs}.weight"] = params["layers"][ours][weight][n]
                tensors[f"h.{n}.{theirs}.bias"] = params["layers"][ours][bias][n]
    return tensors | ({"lm_head.weight": params["head"]["w"]} if "head" in params else {})


def write_checkpoint(folder, tensors, **options):
    (folder / "config.json").write_text(json.dumps(CONFIG | options))
    save_file(tensors, folder / "model.safetensors")


TENSORS = tensors_of(PARAMS)


def test_every_weight_finds_its_place(tmp_path):
    masks = {"h.0.attn.bias": np.ones((1, 1, 5, 5), bool), "h.0.attn.masked_bias": np.array(-1e4)}
    write_checkpoint(tmp_path, TENSORS | masks)
    model, params = read_gpt2(tmp_path)
    assert model == MODEL
    chex.assert_trees_all_equal(params, PARAMS, strict=True)


def test_a_sharded_untied_half_precision_checkpoint(tmp_path):
    model = replace(MODEL, tied=False, hidden=3, epsilon=0.1)
    params = jax.tree.map(lambda x: x.astype(jnp.bfloat16), random_weights(model))
    tensors = {
        name if name.startswith("lm_head") else f"transformer.{name}": x
        for name, x in tensors_of(params).items()
    }
    shard_of = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        save_file(
            {name: x for name, x in tensors.items() if shard_of[name] == shard}, tmp_path / shard
        )
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    options = {"tie_word_embeddings": False, "n_inner": 3, "layer_norm_epsilon": 0.1}
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | options))

    read_model, read_params = read_gpt2(str(tmp_path))
    assert read_model == model
    chex.assert_trees_all_equal(read_params, jax.tree.map(np.float32, params), strict=True)
    (tmp_path / "part-1.safetensors").unlink()
    with pytest.raises(ValueError, match=r"lists part-1\.safetensors"):
        read_gpt2(tmp_path)


@pytest.mark.parametrize(
    ("config", "tensors", "message"),
    [
        ({"model_type": "llama"}, {}, "model_type is 'llama'"),
        ({"activation_function": "gelu"}, {}, "activation_function='gelu' is not supported"),
        ({"scale_attn_by_inverse_layer_idx": True}, {}, "scale_attn_by_inverse_layer_idx"),
        ({"n_layer": 12}, {}, r"h\.11\..* is missing"),
        ({"n_layer": 10}, {}, r"no place for h\.10\."),
        ({"vocab_size": 8}, {}, r"wte\.weight .* \(7, 4\).* \(8, 4\)"),
        ({}, {"ln_f.bias": np.zeros(4, np.int8)}, r"ln_f\.bias is int8"),
        ({}, {"score.weight": np.zeros((2, 4))}, r"no place for score\.weight"),
        ({}, {"lm_head.weight": np.zeros((7, 4))}, "lm_head differs"),
    ],
)
def test_another_function_is_refused(tmp_path, config, tensors, message):
    write_checkpoint(tmp_path, TENSORS | tensors, **config)
    with pytest.raises(ValueError, match=message):
        read_gpt2(tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", b"{", r"config\.json is not JSON"),
        ("config.json", b"[]", "not a JSON object"),
        ("config.json", b'{"model_type": "gpt2"}', "has no 'vocab_size'"),
        ("model.safetensors", b"version https://git-lfs", r"model\.safetensors is damaged"),
    ],
)
def test_damaged_files(tmp_path, file, content, message):
    write_checkpoint(tmp_path, TENSORS)
    (tmp_path / file).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_gpt2(tmp_path)


def test_pickles_are_never_read(tmp_path):
    write_checkpoint(tmp_path, TENSORS)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match="Pickled weights"):
        read_gpt2(tmp_path)
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        read_gpt2(str(tmp_path / "pytorch_model.bin"))


def test_only_a_name_needs_the_hub(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r"huggingface_hub: pip install .*\[gpt2\]"):
        read_gpt2("someone/model")
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        read_gpt2("./someone/model")
    with pytest.raises(FileNotFoundError, match=r"has no config\.json"):
        read_gpt2(tmp_path)


def test_a_name_is_downloaded(tmp_path, monkeypatch):
    errors = pytest.importorskip("huggingface_hub.errors")
    write_checkpoint(tmp_path, TENSORS)

    def download(name, file):
        if name != "someone/model":
            raise errors.LocalEntryNotFoundError("no connection")
        if not (tmp_path / file).exists():
            raise errors.EntryNotFoundError("no such file")
        return str(tmp_path / file)

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=download))
    chex.assert_trees_all_equal(read_gpt2("someone/model")[1], PARAMS)
    with pytest.raises(FileNotFoundError, match="could not be downloaded: no connection"):
        read_gpt2("someone/other")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(ValueError, match=r"no model\.safetensors"):
        read_gpt2("someone/model")
