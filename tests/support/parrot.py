"""A tiny GGUF that answers every prompt with one scripted reply, for a real server's parser.

Each piece of the reply is one token, whose embedding points at the next. So no piece may come
twice, or be the prompt's last token. Ask at temperature 0.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import gguf
import numpy as np

from scripts.sample_model import byte_alphabet

WIDTH = 64
MARKER = re.compile(
    r"<\|[\w\"]+\|?>|<\w+\|>|</?(?:think|tool_call|tool_response)>|\[/?[A-Z_]{4,}\]"
)
VISIBLE = re.compile(r"think>|tool_call|tool_response|channel")


def parrot(
    path: Path,
    template: str,
    reply: Sequence[str] = ("Fine.",),
    *,
    eos: str = "<|im_end|>",
    architecture: str = "llama",
    name: str = "Some model",
) -> Path:
    """`architecture` is `llama` or `lfm2`. The second has the cache of a hybrid model."""
    alphabet, is_lfm = byte_alphabet(), architecture == "lfm2"
    markers = list(
        dict.fromkeys(["<|startoftext|>", eos, *MARKER.findall(template + "".join(reply))])
    )
    chain = [
        piece if piece in markers else "".join(alphabet[byte] for byte in piece.encode())
        for piece in reply
    ]
    tokens = list(dict.fromkeys([*markers, *alphabet, "12", *chain]))
    kinds = [
        gguf.TokenType.USER_DEFINED if VISIBLE.search(marker) else gguf.TokenType.CONTROL
        for marker in markers
    ]

    embeddings, output = np.zeros((2, len(tokens), WIDTH), np.float32)
    embeddings[:, 0] = 1
    for step, piece in enumerate(chain):
        embeddings[tokens.index(piece)] = np.eye(WIDTH)[step + 1]
        output[tokens.index(piece), step] = 8
    output[tokens.index(eos), len(chain)] = 8

    zeros, ones = np.zeros((WIDTH, WIDTH), np.float32), np.ones(WIDTH, np.float32)
    blocks = ["blk.0", "blk.1"] if is_lfm else ["blk.0"]
    tensors = {
        "token_embd": embeddings,
        "output": output,
        "token_embd_norm" if is_lfm else "output_norm": ones,
    }
    for block in blocks:
        tensors |= {f"{block}.{part}_norm": ones for part in ("attn", "ffn")}
        tensors |= {f"{block}.ffn_{part}": zeros for part in ("gate", "up", "down")}
    tensors |= {f"{blocks[-1]}.attn_{part}": zeros for part in ("q", "k", "v", "output")}

    writer = gguf.GGUFWriter(path, architecture)
    if is_lfm:
        writer.add_shortconv_l_cache(3)
        tensors |= {"blk.0.shortconv.conv": zeros[:, :3].copy(), "blk.0.shortconv.out_proj": zeros}
        tensors |= {"blk.0.shortconv.in_proj": np.tile(zeros, (3, 1))}
        tensors |= {f"blk.1.attn_{part}_norm": ones for part in "qk"}
    writer.add_name(name)
    writer.add_context_length(32768)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(len(blocks))
    writer.add_head_count(1)
    writer.add_head_count_kv([0, 1] if is_lfm else 1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("lfm2" if is_lfm else "qwen2")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds + [gguf.TokenType.NORMAL] * (len(tokens) - len(kinds)))
    writer.add_token_merges(["1 2"])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(1)
    writer.add_add_bos_token("bos_token" in template)
    writer.add_chat_template(template)
    for key, values in tensors.items():
        writer.add_tensor(f"{key}.weight", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
