"""SmolLM2-135M-Instruct on a real llama.cpp server.

Its makers publish safetensors, and llama.cpp's own converter needs PyTorch. The weights can go
into a GGUF file nearly as they are, so that is done here.
"""

import json
import shutil
import socket
import struct
import subprocess
import urllib.request
from contextlib import contextmanager, suppress

from tests.support import eventually
from tests.support.cache import MACHINE_VARIABLES, cached
from tests.support.tools import tool

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{each}_proj": f"attn_{each}" for each in "qkv"},
    **{f"mlp.{each}_proj": f"ffn_{each}" for each in ("gate", "up", "down")},
}
_F32, _BF16 = 0, 30
_NORMAL, _CONTROL = 1, 3


@contextmanager
def llama_server(*options):
    """Yields the base URL."""
    weights = cached("smollm2-135m.gguf", _convert)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    argv = [tool("llama-server"), "-m", weights, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*argv, *options], env={}, stdin=subprocess.DEVNULL) as server:

        def is_ready():
            assert server.poll() is None, "llama-server has exited"
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                return True

        try:
            eventually(is_ready)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _download(name):
    hub = MACHINE_VARIABLES.get("HF_ENDPOINT", "https://huggingface.co")
    return urllib.request.urlopen(f"{hub}/{MODEL}/resolve/main/{name}", timeout=300)


def _convert(path):
    config, tokenizer, chat = (
        json.load(_download(f"{name}.json")) for name in ("config", "tokenizer", "tokenizer_config")
    )
    source = path.with_suffix(".safetensors")
    with _download("model.safetensors") as remote, source.open("wb") as file:
        shutil.copyfileobj(remote, file)
    tensors = list(_tensors(source.read_bytes(), config))
    source.unlink()

    facts = _facts(config, tokenizer, chat)
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(facts))
    head += b"".join(_text(key) + b"".join(_typed(value)) for key, value in facts.items())
    offset = 0
    for name, shape, kind, data in tensors:
        head += _text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)
        offset += len(data)
    with path.open("wb") as file:
        file.write(head + bytes(-len(head) % 32))
        file.writelines(data for *_, data in tensors)


def _facts(config, tokenizer, chat):
    words = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    merges = tokenizer["model"]["merges"]
    return {
        "general.architecture": "llama",
        "llama.block_count": config["num_hidden_layers"],
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.rope.freq_base": float(config["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": words,
        "tokenizer.ggml.token_type": [_CONTROL if word in special else _NORMAL for word in words],
        "tokenizer.ggml.merges": [
            each if isinstance(each, str) else " ".join(each) for each in merges
        ],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.chat_template": chat["chat_template"],
    }


def _tensors(whole, config):
    start = 8 + int.from_bytes(whole[:8], "little")
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, entry in json.loads(whole[8:start]).items():
        if name == "__metadata__":
            continue
        assert entry["dtype"] == "BF16"
        first, end = entry["data_offsets"]
        data, kind = whole[start + first : start + end], _BF16
        for theirs, ours in _NAMES.items():
            name = name.replace(theirs, ours)
        if len(entry["shape"]) == 1:  # A bfloat16 is the upper half of a float.
            data, kind = b"".join(b"\0\0" + data[n : n + 2] for n in range(0, len(data), 2)), _F32
        elif "attn_q" in name or "attn_k" in name:
            # llama.cpp rotates neighbouring rows, where Hugging Face pairs a head's two halves.
            rows, width = entry["shape"][0], 2 * entry["shape"][1]
            order = (
                n - n % head_size + n % head_size // 2 + n % 2 * head_size // 2 for n in range(rows)
            )
            data = b"".join(data[row * width : (row + 1) * width] for row in order)
        yield name, entry["shape"][::-1], kind, data


def _text(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _typed(value):
    """A value's type code and its bytes. Only the items of arrays are signed."""
    if isinstance(value, list):
        code = 8 if isinstance(value[0], str) else 5
        items = b"".join(_typed(each)[1] for each in value)
        return struct.pack("<I", 9), struct.pack("<IQ", code, len(value)) + items
    if isinstance(value, str):
        return struct.pack("<I", 8), _text(value)
    code, form = (6, "<f") if isinstance(value, float) else (4, "<I")
    return struct.pack("<I", code), struct.pack(form, value)
