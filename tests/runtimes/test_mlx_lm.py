"""The main job in a real `mlx_lm.server`."""

import json

import pytest
from huggingface_hub import snapshot_download

from sharp_gguf import patch
from sharp_gguf.jinja.chats import assistant, user
from tests.runtimes.test_llama_cpp import PING
from tests.support.mlx import CALL, THOUGHT, mlx_folder, mlx_server, saying
from tests.support.program import run
from tests.support.programs import missing, runtimes_python
from tests.support.stock import stock

CHAT = "/v1/chat/completions"
HISTORY = [user(), assistant("Yes.", reasoning_content="Why not?"), user()]


@pytest.mark.parametrize("profile", ["think", "early"])
@pytest.mark.sampled(every=2)
def test_the_switches_reach_the_prompt_and_the_reply_is_parsed(here, profile):
    patch(mlx_folder(here / "m", stock(profile)), in_place=True)
    with mlx_server(here / "m") as server:

        def count(messages, **kwargs):
            body = {"messages": messages, "max_tokens": 1, "chat_template_kwargs": kwargs}
            return server.ask(CHAT, body)["usage"]["prompt_tokens"]

        assert count([user()]) == count([user()], terse=True) > count([user()], terse=False) + 350
        messages = [*HISTORY, assistant("No."), user()]
        assert count(messages, keep_past_thinking=True) - count(messages) == len("Why not?") + 2
        opening = [] if profile == "think" else ["<think>"]
        reply = [
            *opening,
            THOUGHT,
            "</think>",
            "<|tool_call_start|>",
            CALL,
            "<|tool_call_end|>",
            "<|im_end|>",
        ]
        body = {"messages": [user("Ping it, please.")], "tools": [PING], **saying(*reply)}
        message = server.ask(CHAT, body)["choices"][0]["message"]
    assert message["reasoning"] == THOUGHT
    assert [made["function"]["name"] for made in message["tool_calls"]] == ["ping"]


def test_measure_with_real_weights(here):
    runtimes_python()  # without it, the download would be in vain
    try:
        found = snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
        )
    except OSError as error:
        missing(f"SmolLM2 cannot be downloaded: {error}")
    run("export", "--template", found, "--overlay", "-o", "t.jinja")
    with mlx_server(found, "--chat-template", (here / "t.jinja").read_text()) as server:
        ran = run(
            "measure",
            "--server",
            server.url,
            "--model",
            found,
            "--limit",
            1,
            "--max-tokens",
            1,
            "--json",
        )
    report = json.loads(ran.out)
    assert (report["pairs"], report["on"]["failed"], report["prompt_tokens"] > 50) == (1, 0, True)
