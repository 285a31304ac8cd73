"""`--keep-cache`, `--thinking`, and what `check` says of both."""

import json
import shlex
from itertools import pairwise

import pytest

from sharp_gguf import (
    TemplateOptions,
    UnsupportedError,
    check,
    export,
    fix,
    patch,
    restore,
)
from sharp_gguf.jinja.chats import assistant, say, user
from tests.support import caching, engines, law
from tests.support.files import case, overlaid, small_model
from tests.support.program import run
from tests.support.programs import BUILDS
from tests.support.stock import REFERENCES, chatlint_path, stock, stock_path

REREADING = ["qwen3_5_think", "glm4moe", "gptoss", "gemma4", *REFERENCES]


def keeping(name):
    if name in REFERENCES:
        return engines.sharp(name, keep_cache=True)
    return export(template=TemplateOptions(source=stock_path(name), keep_cache=True)).text


def grows(text, thinks=True, **kwargs):
    """The last few characters of a prompt open the reply, and may differ."""
    sent = caching.agents_requests(thinks, steps=3)
    for made in (made for one in sent[-1]["messages"] for made in one.get("tool_calls", ())):
        made["function"]["arguments"] = json.loads(made["function"]["arguments"])
    for message in sent[-1]["messages"] if thinks else ():
        message |= (
            {"thinking": message["reasoning_content"]} if "reasoning_content" in message else {}
        )
    prompts = map(engines.as_transformers(text, **kwargs), sent)
    return all(later.startswith(earlier[:-20]) for earlier, later in pairwise(prompts))


@pytest.mark.parametrize("name", REREADING)
@pytest.mark.sampled(every=4)
def test_each_prompt_starts_with_the_one_before_it(name):
    text = keeping(name)
    assert [grows(text), grows(text, thinks=False), grows(text, enable_thinking=False)] == [
        True
    ] * 3
    assert (grows(stock(name)), grows(text, keep_cache=False)) == (False, False)


@pytest.mark.parametrize(
    ("name", "switch", "runtime"),
    [
        ("gptoss", {"keep_cache": False}, "transformers"),
        ("gptoss", {"keep_cache": False}, "llama.cpp 9222"),
        ("gemma4", {"keep_cache": False}, "transformers"),
        ("gemma4_v10", {"preserve_thinking": False}, "transformers"),
    ],
)
@pytest.mark.sampled(every=4)
def test_a_request_that_turns_the_cache_off_gets_the_usual_mends(name, switch, runtime):
    text = overlaid(name, terse=False, keep_cache=True)
    assert grows(text)
    requests = law.requests("cache", 20, served=runtime != "transformers")
    requests += map(law.loop, range(10))
    with (
        engines.real(runtime, text) as kept,
        engines.real(runtime, overlaid(name, terse=False)) as usual,
    ):
        for request in requests:
            switched_off = request | {"chat_template_kwargs": switch}
            assert kept(switched_off) == usual(switched_off)


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize(("name", "architecture"), [("qwen3_5_think", "llama"), ("think", "lfm2")])
@pytest.mark.sampled(every=2, each="name")
def test_a_follow_up_costs_a_twentieth(build, name, architecture):
    bare, kept = (
        caching.tokens_read(text, build, architecture) for text in (stock(name), keeping(name))
    )
    is_kept_unasked = (name, build) == ("think", 11549)  # it passes `preserve_thinking`
    assert 20 * kept <= (8000 if is_kept_unasked else bare)


@pytest.mark.parametrize(
    ("name", "architecture"), [("qwen3_5_think", "qwen35"), ("standard", "lfm2")]
)
@pytest.mark.sampled(every=2)
def test_the_advised_command_keeps_the_cache_through_a_second_fix(here, name, architecture):
    original = small_model(model := here / "m.gguf", name, architecture).read_bytes()
    (line,) = (
        line
        for line in run("check", model, code=None).out.splitlines()
        if "cache" in line.split(":")[0]
    )
    assert "makes the server read the" in line
    assert run(*shlex.split(line.partition("sharp-gguf ")[2])).err.count("past reasoning") == 1
    assert (fix(model)[0].status, check(model).rereads) == ("unchanged", ())
    assert "cache kept" in run("inspect", model).out
    assert not fix(model, keep_cache=False)[0].template.keeps_cache
    restore(model)
    assert model.read_bytes() == original


def test_where_no_test_does_it_nothing_is_forced():
    path = chatlint_path("mistralai-Mistral-Nemo-Instruct-2407")
    exported = export(template=TemplateOptions(source=path, keep_cache=True))
    assert any("--keep-cache changes nothing" in warning for warning in exported.warnings)
    assert exported.text.endswith(path.read_text("utf-8"))


def test_a_follow_up_is_laid_at_the_templates_door(here):
    model = small_model(here / "m.gguf", "qwen3_5_think", "qwen35")
    (found,) = check(model, requests=case("follow-up")).rereads
    assert (found.blame, found.place) == ("template", "the first call (message 3)")
    run(*shlex.split(found.command)[1:])
    assert check(model, requests=case("follow-up")).rereads == ()


TALK = [
    say("system", "Secret."),
    user("One?"),
    assistant("Uno."),
    user("Two?"),
    assistant("Dos."),
    user("Three?"),
]
NEXT = [assistant("Tres."), user("Four?")]


@pytest.mark.parametrize(
    ("later", "cause"),
    [
        ({"messages": [say("system", "Other."), *TALK[1:], *NEXT]}, "changed the system text"),
        ({"messages": TALK + NEXT, "tools": [caching.TOOL]}, "changed the tools"),
        ({"messages": [TALK[0], *TALK[3:], *NEXT]}, "trimmed the chat"),
        ({"messages": TALK + NEXT}, None),
    ],
)
def test_a_client_that_spoils_the_cache_is_named(here, later, cause):
    stranger = {"messages": [say("system", "Else."), user("Who?")]}
    lines = map(json.dumps, [{"messages": TALK}, stranger, later])
    (path := here / "r.jsonl").write_text("\n".join(lines))
    rereads = check(stock_path("qwen2_5"), requests=path).rereads
    assert [found.cause for found in rereads] == ([f"the client {cause}"] if cause else [])
    assert "Secret" not in str(rereads)


def test_dropped_reasoning_is_the_clients_doing():
    earlier, later = caching.agents_requests(steps=2)[2], caching.agents_requests(False, 3)[3]
    found = check(stock_path("qwen3_5_think"), runtime="transformers", requests=[earlier, later])
    assert found.rereads[0].cause == "the client dropped reasoning that it had sent"


def test_successive_requests_are_found_in_a_real_log(here):
    model = caching.parrot(here / "m.gguf", stock("qwen3_5_think"))
    with caching.llama_server(model) as server:
        for request in case("changing-system-text"):
            server.ask("/v1/chat/completions", request)
        server.wait_for("response:", 2)
    said = run("check", model, "--request", server.log, code=None).out
    assert ("The client changed the system text" in " ".join(said.split()), "10:0" in said) == (
        True,
        False,
    )


@pytest.mark.parametrize(
    ("name", "level", "why"),
    [
        ("think", "off", "no switch"),
        ("phi3", "off", "no switch"),
        ("qwen3", "low", "only: off, on"),
    ],
)
def test_a_level_that_it_lacks_is_refused(here, name, level, why):
    model = small_model(here / "m.gguf", name, "lfm2" if name == "think" else "llama")
    with pytest.raises(UnsupportedError, match=why):
        patch(model, in_place=True, template=TemplateOptions(thinking=level))


def test_a_switch_in_the_wrong_place_is_named():
    report = check(stock_path("qwen3_5_think"), requests=case("thinking-switch-ignored"))
    (mismatch,) = report.findings[0].mismatches
    assert (mismatch.blame, "chat_template_kwargs" in mismatch.advice) == ("client", True)
    assert '{"enable_thinking": false}' in report.remarks[-1]
