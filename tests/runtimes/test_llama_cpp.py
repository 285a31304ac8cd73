"""A real `llama-server`, and llama.cpp's own tools."""

import json
import re

import pytest

from scripts.sample_model import CONTROL, VISIBLE, make_model
from sharp_gguf import StorageError, TemplateOptions, batch, check, export, inspect, patch, restore
from sharp_gguf.checks.servers import server_chats
from sharp_gguf.checks.template import TemplateCache
from sharp_gguf.families.known import identify
from sharp_gguf.families.lfm25 import FAMILY
from sharp_gguf.jinja.chats import BOS, say, user
from sharp_gguf.runtimes.llama_requests import as_llama_cpp_sees
from sharp_gguf.stores.opening import open_template
from tests.support.engines import in_transformers
from tests.support.files import GROWN, snapshot
from tests.support.generated import AWKWARD_TEXT, EVERY_JSON_TYPE, SHOWS_EVERY_TYPE
from tests.support.programs import llama_server, run_llama_tool
from tests.support.stock import PROFILES, stock

NO_PARAMETERS = {"description": "", "parameters": {"type": "object", "properties": {}}}
PING = {"type": "function", "function": {"name": "ping", **NO_PARAMETERS}}
GREEDY = {"prompt": "once upon a time", "n_predict": 24, "temperature": 0, "return_tokens": True}
GREEDY |= {
    "ignore_eos": True,
    "grammar": "root ::= [a-z]+",
    "presence_penalty": 2,
    "cache_prompt": False,
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("llama") / "stock.gguf", stock())


@pytest.fixture(scope="module")
def patched(original):
    return patch(original, original.with_name("sharp.gguf")).output


@pytest.fixture(scope="module")
def before(original):
    with llama_server(original) as server:
        yield server


@pytest.fixture(scope="module")
def after(patched):
    with llama_server(patched) as server:
        yield server


def prompt_of(server, messages, tools=None, kwargs=None):
    body = {"messages": messages, "tools": tools or [], "chat_template_kwargs": kwargs or {}}
    return server.ask("/apply-template", body)["prompt"]


@pytest.mark.parametrize("profile", PROFILES)
def test_every_profile_in_both_forms_renders_as_in_transformers(tmp_path, profile):
    model = make_model(tmp_path / "stock.gguf", stock(profile))
    source = export(tmp_path / "sharp.jinja", template=TemplateOptions(profile=profile)).text
    chats = server_chats(
        FAMILY.rules(TemplateCache().of(open_template(model)).trial(), identify(None))
    )
    assert len(chats) > 30
    with llama_server(model) as server:
        capabilities = server.ask("/props")["chat_template_caps"]

    embedded = [patch(model, tmp_path / "sharp.gguf").output]
    for arguments in (embedded, [model, "--chat-template-file", tmp_path / "sharp.jinja"]):
        with llama_server(*arguments) as server:
            assert server.ask("/props")["chat_template_caps"] == capabilities
            for name, one in chats.items():
                expected = in_transformers(source, as_llama_cpp_sees(one).context())
                assert BOS + prompt_of(server, one.messages, one.tools, one.kwargs) == expected, (
                    name
                )
            assert "Using specialized template: LFM2.5" in server.log.read_text(errors="replace")


def test_greedy_output_is_the_same_before_and_after(before, after):
    tokens = [server.ask("/completion", GREEDY)["tokens"] for server in (before, after)]
    assert tokens[0] == tokens[1]
    assert len(set(tokens[0])) > 3


def test_reasoning_is_parsed_out_of_a_reply(after):
    body = {"messages": [user()], "grammar": 'root ::= "pondering</think>Answer."'}
    message = after.ask("/v1/chat/completions", body)["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("pondering", "Answer.")


def test_a_tool_call_is_parsed_out_of_a_reply(after):
    ids = [*CONTROL, *VISIBLE].index
    body = {
        "messages": [user()],
        "tools": [PING],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "thinking_budget_tokens": 0,
        "temperature": 0,
        "max_tokens": 100,
        "logit_bias": [[ids("<|tool_call_start|>"), 50], [ids("<|im_end|>"), 30]],
    }
    (made,) = after.ask("/v1/chat/completions", body)["choices"][0]["message"]["tool_calls"]
    assert (made["function"]["name"], json.loads(made["function"]["arguments"])) == ("ping", {})


def tokens_read_again(server, inline):
    """In a tool loop's second request, of those that the first one read or wrote."""
    written = "LOOK.</think><|tool_call_start|>[ping()]<|tool_call_end|>"
    first = prompt_of(server, [user(f"Ping, {inline}.")], [PING])
    # Token by token: the random model could otherwise spell `</think>` out in letters.
    tokens = server.ask("/tokenize", {"content": written})["tokens"]
    grammar = "root ::= " + " ".join(f"<[{token}]>" for token in tokens)
    reply = server.ask("/completion", {"prompt": first, "grammar": grammar})
    assert reply["content"] == written

    turn = say("assistant", "LOOK.</think>" if inline else "")
    turn |= {} if inline else {"reasoning_content": "LOOK."}
    turn["tool_calls"] = [{"type": "function", "function": {"name": "ping", "arguments": "{}"}}]
    second = prompt_of(server, [user(f"Ping, {inline}."), turn, say("tool", "pong")], [PING])
    reused = server.ask("/completion", {"prompt": second, "grammar": 'root ::= "a"'})["timings"][
        "cache_n"
    ]
    return reply["tokens_evaluated"] + len(tokens) - reused


@pytest.mark.parametrize("inline", [False, True])
def test_a_tool_loop_reuses_the_cached_prompt(after, inline):
    assert tokens_read_again(after, inline) == 0


def test_stock_reads_the_reply_again_when_its_reasoning_is_inline(before):
    assert tokens_read_again(before, inline=True) > 10


def test_check_tells_which_template_a_server_has(before, after, patched):
    assert check(patched, server=f"{after.url}/v1").passed
    failed = [one.id for one in check(patched, server=before.url).findings if not one.passed]
    assert failed == ["server-template", "server-rendering"]


def test_a_users_text_and_an_api_key(original, tmp_path):
    options = TemplateOptions(terse_prompt=AWKWARD_TEXT, pins={"preserve_thinking": True})
    model = patch(original, tmp_path / "m.gguf", template=options).output
    with llama_server(model) as server:
        assert prompt_of(server, [user()]).startswith(f"<|im_start|>system\n{AWKWARD_TEXT}<|im_end")
    with llama_server(model, "--api-key", "sesame") as server:
        assert check(model, server=server.url, api_key="sesame").passed
        with pytest.raises(StorageError, match="wants an API key"):
            check(model, server=server.url)


@pytest.mark.parametrize("strength", ["defaults", "pins"])
def test_a_baked_value_of_any_type_is_as_if_passed(original, tmp_path, strength):
    source = tmp_path / "shows.jinja"
    source.write_text(SHOWS_EVERY_TYPE, "utf-8")
    options = TemplateOptions(source=source, skip_checks=True, **{strength: EVERY_JSON_TYPE})
    expected = in_transformers(SHOWS_EVERY_TYPE, {"messages": [user()], **EVERY_JSON_TYPE})
    with llama_server(patch(original, tmp_path / "m.gguf", template=options).output) as server:
        assert prompt_of(server, [user()]) == expected


def test_another_familys_template_is_served_padded(original, tmp_path):
    (tmp_path / "qwen.jinja").write_text(stock("qwen3"), "utf-8")
    options = TemplateOptions(source=tmp_path / "qwen.jinja", skip_checks=True)
    model = patch(original, tmp_path / "m.gguf", template=options, pad=True).output
    with llama_server(model) as server:
        assert check(tmp_path / "qwen.jinja", server=server.url).passed


def tensor_hashes(path):
    listing = run_llama_tool("llama-gguf-hash", "--sha256", path)
    return re.findall(r"(?m)^sha256 +(\w+) +.*\.gguf(:.*)?$", listing)


@pytest.mark.parametrize("template", [None, GROWN], ids=["kept", "grown"])
def test_real_quants_and_shards_keep_their_tensors(original, before, tmp_path, template):
    models, out = tmp_path / "models", tmp_path / "out"
    models.mkdir()
    for quant in ("Q4_K_M", "Q8_0"):
        run_llama_tool("llama-quantize", original, models / f"{quant}.gguf", quant)
    for stem, extra in (("a", []), ("b", ["--no-tensor-first-split"])):
        run_llama_tool(
            "llama-gguf-split", "--split-max-tensors", 8, *extra, original, models / stem
        )
    files = snapshot(models)
    hashes = {name: tensor_hashes(models / name) for name in files}
    assert sum(map(len, hashes.values())) > 80

    assert [one.status for one in batch([models], out, template=template)] == ["patched"] * 4
    assert {name: tensor_hashes(out / name) for name in files} == hashes
    assert [one.quant for one in inspect(out)] == ["Q4_K_M", "Q8_0", "F32", "F32"]
    for first in out.glob("*-00001-of-*"):
        with llama_server(first) as server:
            assert check(first, server=server.url).passed
            tokens = server.ask("/completion", GREEDY)["tokens"]
            assert tokens == before.ask("/completion", GREEDY)["tokens"]

    batch([models], in_place=True, template=template)
    assert all((models / name).read_bytes() == (out / name).read_bytes() for name in files)
    restore(models)
    assert snapshot(models) == files


def test_values_at_our_limits_still_run(original, tmp_path):
    values = {"seed": (1 << 63) - 1, "low": 1 - (1 << 63), "tiny": 1e-300, "huge": 1e308}
    values["deep"] = json.loads('{"a": ' * 32 + "1" + "}" * 32)
    wording = "{% a " * 50_000
    model = patch(
        original, tmp_path / "m", template=TemplateOptions(defaults=values, terse_prompt=wording)
    ).output
    assert check(model).passed
    with llama_server(model) as server:
        assert wording in prompt_of(server, [user()])


def test_a_router_is_asked_for_the_right_model(original, patched):
    with llama_server(original, "--models-dir", original.parent, router=True) as server:
        assert check(patched, server=server.url, timeout_seconds=60).passed
        assert not check(patched, server=server.url, model="stock", timeout_seconds=60).passed
        with pytest.raises(StorageError, match="not found"):
            check(patched, server=server.url, model="absent")
