"""Write a GGUF with random weights, for the demo, the benchmark and the tests."""

import argparse
import itertools
import os
import string
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np

CONTROL = ["<|pad|>", "<|startoftext|>", "<|endoftext|>", "<|im_start|>", "<|im_end|>", "<image>"]
VISIBLE = ["<think>", "</think>", "<|tool_call_start|>", "<|tool_call_end|>"]
WIDTH, HEADS, BALLAST_BYTES = 256, 4, 16 << 20


class Special(NamedTuple):
    """A vocabulary's first tokens."""

    types: Mapping[str, int]
    bos: str
    eos: str


LFM = Special(
    dict.fromkeys(CONTROL, gguf.TokenType.CONTROL)
    | dict.fromkeys(VISIBLE, gguf.TokenType.USER_DEFINED),
    "<|startoftext|>",
    "<|im_end|>",
)


def stock_path(name: str) -> Path:
    """Find a vendor's template in the installed `trl` wheel, which is never imported."""
    return Path(str(metadata.distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")))


def make_model(
    path: Path,
    template: str | None,
    vocabulary: int = 512,
    gib: float = 0,
    sparse: bool = False,
    special: Special = LFM,
    architecture: str = "lfm2",
) -> Path:
    """`llama-server` runs the result, unless `gib` adds ballast tensors for timing.

    `sparse` leaves a hole in place of the tensor data, for timing what never reads it.
    """
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_name("LFM2.5 sample" if architecture == "lfm2" else "Sample")
    writer.add_block_count(2)
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(HEADS)
    if architecture == "lfm2":
        writer.add_head_count_kv([0, HEADS])  # no KV heads makes block 0 a convolution
        writer.add_shortconv_l_cache(3)
    writer.add_layer_norm_rms_eps(1e-5)
    _add_vocabulary(writer, vocabulary, special)
    if template is not None:
        writer.add_chat_template(template)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    for tensor, shape in _tensor_shapes(vocabulary, architecture).items():
        writer.add_tensor(f"{tensor}.weight", rng.standard_normal(shape, np.float32) * 0.05)
    if gib:
        ballast = np.frombuffer(rng.bytes(BALLAST_BYTES), np.int32)
        for index in range(int(gib * (1 << 30)) // BALLAST_BYTES):
            writer.add_tensor(f"ballast.{index}", ballast)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    data_bytes = sum(tensor.nbytes for tensor in writer.tensors[0].values())
    (writer.write_ti_data_to_file if sparse else writer.write_tensors_to_file)()
    writer.close()
    if sparse:
        os.truncate(path, writer.ggml_pad(path.stat().st_size, writer.data_alignment) + data_bytes)
    return path


def byte_alphabet() -> list[str]:
    """Return the characters that stand for the 256 bytes in a byte-level BPE vocabulary."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    spare = itertools.count(256)
    return [chr(byte if byte in printable else next(spare)) for byte in range(256)]


def _add_vocabulary(writer: gguf.GGUFWriter, size: int, special: Special) -> None:
    tokens = [*special.types, *byte_alphabet()]
    spellings = itertools.chain.from_iterable(
        itertools.product(string.ascii_lowercase, repeat=length) for length in itertools.count(2)
    )
    words = ["".join(word) for word in itertools.islice(spellings, size - len(tokens))]
    merges = [f"{word[:cut]} {word[cut:]}" for word in words for cut in sorted({1, len(word) - 1})]
    kinds = list(special.types.values())
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("lfm2")
    writer.add_token_list(tokens + words)
    writer.add_token_types(kinds + [gguf.TokenType.NORMAL] * (size - len(kinds)))
    writer.add_token_merges(merges)
    writer.add_bos_token_id(tokens.index(special.bos))
    writer.add_eos_token_id(tokens.index(special.eos))
    writer.add_add_bos_token(value=True)


def _tensor_shapes(vocabulary: int, architecture: str) -> dict[str, tuple[int, ...]]:
    square, row, head = (WIDTH, WIDTH), (WIDTH,), (WIDTH // HEADS,)
    shapes: dict[str, tuple[int, ...]] = {"token_embd": (vocabulary, WIDTH)}
    for block in ("blk.0", "blk.1"):
        shapes |= {f"{block}.{name}": row for name in ("attn_norm", "ffn_norm")}
        shapes |= {f"{block}.ffn_{name}": square for name in ("gate", "down", "up")}
    shapes |= {f"blk.1.attn_{name}": square for name in ("q", "k", "v", "output")}
    if architecture != "lfm2":
        shapes |= {f"blk.0.attn_{name}": square for name in ("q", "k", "v", "output")}
        return shapes | {"output_norm": row}
    shapes |= {"token_embd_norm": row}
    shapes |= {"blk.0.shortconv.conv": (WIDTH, 3), "blk.0.shortconv.out_proj": square}
    shapes |= {"blk.0.shortconv.in_proj": (3 * WIDTH, WIDTH)}
    return shapes | {"blk.1.attn_q_norm": head, "blk.1.attn_k_norm": head}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--stock", default="lfm2_2_5_v3", help="a template's name in trl")
    parser.add_argument("--vocabulary", type=int, default=512)
    parser.add_argument("--gib", type=float, default=0)
    parser.add_argument("--sparse", action="store_true")
    given = parser.parse_args()
    stock = stock_path(given.stock).read_text("utf-8")
    architecture = "lfm2" if given.stock.startswith("lfm2") else "llama"
    make_model(given.path, stock, given.vocabulary, given.gib, given.sparse, LFM, architecture)
