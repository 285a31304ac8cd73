"""A real `mlx_lm.server`, and folders with random weights for it."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from scripts.sample_model import CONTROL, VISIBLE, byte_alphabet
from tests.support.engines import OFFLINE
from tests.support.files import model_folder
from tests.support.programs import free_port, running, runtimes_python

THOUGHT, CALL = "Pondering.", "[ping()]"
TOKENS = [*byte_alphabet(), *CONTROL, *VISIBLE, THOUGHT, CALL]
_CONFIG = {
    **{"model_type": "lfm2", "vocab_size": len(TOKENS), "hidden_size": 32, "num_hidden_layers": 2},
    **{"num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 4096},
    **{
        "norm_eps": 1e-5,
        "conv_bias": False,
        "conv_L_cache": 3,
        "block_dim": 32,
        "block_ff_dim": 32,
    },
    **{"block_multiple_of": 32, "block_ffn_dim_multiplier": 1.0, "block_auto_adjust_ff_dim": False},
    **{"full_attn_idxs": [1], "rope_theta": 1e6, "eos_token_id": TOKENS.index("<|im_end|>")},
}
_WEIGHTS = """
import json, sys
import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm.models import lfm2
mx.random.seed(0)
model = lfm2.Model(lfm2.ModelArgs.from_dict(json.loads(sys.argv[1])))
weights = {name: value * 0.05 for name, value in tree_flatten(model.parameters())}
mx.save_safetensors(sys.argv[2], weights, {"format": "mlx"})
"""


def mlx_folder(folder, template):
    """Each byte is a token, so a prompt's length shows what it holds."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "use_regex": False,
        "trim_offsets": True,
    }
    tokenizer = {
        "added_tokens": [
            {"id": TOKENS.index(word), "content": word, "special": word in CONTROL, **flags}
            for word in TOKENS[256:]
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {
            "type": "BPE",
            "vocab": {word: at for at, word in enumerate(TOKENS[:256])},
            "merges": [],
        },
    }
    files = {"tokenizer.json": tokenizer, "chat_template.jinja": template}
    model_folder(folder, files | {"tokenizer_config.json": {"eos_token": "<|im_end|>"}}, _CONFIG)
    words = [json.dumps(_CONFIG), folder / "model.safetensors"]
    subprocess.run(
        [runtimes_python(), "-P", "-c", _WEIGHTS, *words], check=True, env=os.environ | OFFLINE
    )
    return folder


def saying(*tokens):
    """The fields that make the random model say these, once each and in order."""
    bias = {str(TOKENS.index(token)): 100 - 5 * place for place, token in enumerate(tokens)}
    penalty = {"presence_penalty": 60, "presence_context_size": len(tokens)}
    return {"logit_bias": bias, "temperature": 0, "max_tokens": len(tokens), **penalty}


@contextmanager
def mlx_server(model, *options):
    port = free_port()
    words = ["-m", "mlx_lm", "server", "--model", model, "--host", "127.0.0.1", "--port", port]
    command, log = [runtimes_python(), "-P", *words, *options], Path.cwd() / f"mlx-{port}.log"
    with running(command, port, log, os.environ | OFFLINE) as server:
        yield server
