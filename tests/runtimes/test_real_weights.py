"""SmolLM2's real weights in a real `llama-server`."""

import hashlib

from gguf import GGUFReader

from scripts.smollm_to_gguf import convert
from sharp_gguf import fix, restore
from sharp_gguf.jinja.chats import user
from tests.support.programs import llama_server, llama_tool, missing, run_llama_tool


def said(path):
    with llama_server(path, "-c", 512) as server:
        prompt = server.ask("/apply-template", {"messages": [user("Why is the sky blue?")]})[
            "prompt"
        ]
        body = {"prompt": prompt, "n_predict": 24, "temperature": 0, "return_tokens": True}
        return server.ask("/completion", body)["tokens"]


def test_a_split_model_gives_the_same_tokens_and_is_restored(here):
    llama_tool("llama-server")  # without it, the download would be in vain
    try:
        path = convert("HuggingFaceTB/SmolLM2-135M-Instruct", here / "smol.gguf")
    except OSError as error:
        missing(f"SmolLM2 cannot be downloaded: {error}")
    digest, before = hashlib.sha256(path.read_bytes()).digest(), said(path)
    (done,) = fix(path, split=True)
    assert (done.output.name, len(set(before)) > 5) == ("smol-00001-of-00002.gguf", True)
    assert said(done.output) == before
    run_llama_tool("llama-gguf-split", "--merge", done.output, here / "merged.gguf")
    assert len(GGUFReader(here / "merged.gguf").tensors) == 272
    restore(path)
    assert hashlib.sha256(path.read_bytes()).digest() == digest
