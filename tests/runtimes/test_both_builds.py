"""The imitation of llama.cpp beside both real builds, on generated Jinja and odd bodies."""

import json
from functools import cache

import pytest

from scripts.overlay_survey import survey
from scripts.sample_model import make_model
from sharp_gguf import TemplateOptions, check, export
from sharp_gguf.jinja.chats import assistant, user
from tests.support import jinja_cases, traffic
from tests.support.engines import (
    as_llama_server,
    as_transformers,
    imitated,
    parser_in_llama_server,
    sharp,
)
from tests.support.odd_bodies import odd_bodies
from tests.support.programs import BUILDS, llama_server
from tests.support.stock import stock, stock_path
from tests.support.variables import differences

pytestmark = pytest.mark.parametrize("build", BUILDS)
HISTORY = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>"
CALLS = (
    "{% for c in m.tool_calls or [] %}"
    '<call>{"name": "{{ c.function.name }}", "arguments": {{ PRINTED }} }</call>{% endfor %}'
)
_IN_BOTH = [
    "{% macro g(a, b=a) %}{{ a }}{{ b }}{% endmacro %}{{ g(0) }}",
    "{% macro g(a) %}{{ a }}{{ varargs | length }}{% endmacro %}{{ g(0, 1) }}",
    "{% for x, y in m %}.{% endfor %}",
    "{% set a, b = m %}.",
    *map(jinja_cases.shown, ["u | rejectattr('k', 'defined') | list", "u | unique | list", "w[0]"]),
]
_IN_THE_NEWER = [
    "{% macro g() %}{{ x }}{% endmacro %}{% for x in l %}{{ g() }}{% endfor %}",
    *map(jinja_cases.shown, ["u | format", "m | min", "w[z]"]),
    jinja_cases.shown("l | selectattr('n', 'equalto', 1) | list"),
    *(jinja_cases.shown(f"{name} | rejectattr('n', 'ne', 1) | list") for name in ("l", "ns")),
]
KNOWN = {9222: _IN_BOTH, 11549: _IN_BOTH + _IN_THE_NEWER}
"""The pieces on which the imitation is wrong."""
GAINING = ("mistral_medium_3_5", "glm5_3")
"""llama.cpp finds their tool format only once they are mended."""


@cache
def differing_in(build):
    def starts(piece):
        return (
            imitated(name, jinja_cases.as_one_template([piece]))({"messages": [user()]}) is not None
        )

    name, pieces = (
        f"llama.cpp {build}",
        [*jinja_cases.STATEMENTS, *jinja_cases.sample("quick", 250)],
    )
    pieces = list(dict.fromkeys([*pieces, *KNOWN[build]]))
    taken, differing = list(filter(starts, pieces)), []
    for start in range(0, len(taken), 80):
        text = jinja_cases.as_one_template(some := taken[start : start + 80])
        ours = imitated(name, text)
        with as_llama_server(text, build, **jinja_cases.VALUES) as real:
            for pick, piece in enumerate(some):
                request = {
                    "messages": [user()],
                    "chat_template_kwargs": jinja_cases.VALUES | {"pick": pick},
                }
                differing += [piece] * (ours(request) != real(request))
    for piece in set(pieces) - set(taken):
        with as_llama_server(jinja_cases.as_one_template([piece]), build) as real:
            differing += [piece] * (real({"messages": [user()]}) is not None)
    return differing


@pytest.mark.sampled(every=2)
def test_generated_jinja_runs_alike(build):
    assert set(differing_in(build)) - set(KNOWN[build]) == set()


@pytest.mark.parametrize("piece", KNOWN[11549])
def test_a_piece_that_is_known_to_differ(request, build, piece):
    request.applymarker(
        pytest.mark.xfail(piece in KNOWN[build], strict=True, reason="not imitated")
    )
    assert piece not in differing_in(build)


@pytest.mark.parametrize(
    "text",
    [
        "{% for m in messages %}{% if m.role == 'system' %}[{{ m.content }}]"
        "{% continue %}{% endif %}<{{ m.role }}>{{ m.content }}{% endfor %}",
        "{{ messages | selectattr('text', 'defined') | list | length }}" + HISTORY,
        "{% macro f(a, b='x', c=2) %}{{ b in 'xyz' }}{% endmacro %}{{ f(0, c=5) }}" + HISTORY,
        "{{ 1 if messages else -1 }}" + HISTORY,
    ],
    ids=["continue", "selectattr", "default", "sign"],
)
@pytest.mark.sampled(every=3)
def test_what_its_engine_misreads_is_found_and_mended(here, build, text):
    request = {"messages": [{"role": "system", "content": "Be kind."}, user()]}
    (path := here / "t.jinja").write_text(text)
    assert not check(path, runtime="llama.cpp").passed
    mended = export(template=TemplateOptions(source=path, overlay=True, terse=False)).text
    with as_llama_server(text, build) as before, as_llama_server(mended, build) as after:
        assert before(request) != as_transformers(text)(request) == after(request)


@pytest.mark.parametrize(
    ("inside", "starts_in", "is_mendable"),
    [
        ("{{ tools | tojson if m.role == 'system' and tools is not none }}", [11549], True),
        (CALLS.replace("PRINTED", "c.function.arguments | string"), [], False),
        (CALLS.replace("PRINTED", "' ' + c.function.arguments"), [], True),
    ],
    ids=["raises at a system prompt", "prints a call as broken JSON", "wants JSON text"],
)
@pytest.mark.sampled(every=3)
def test_a_server_that_would_not_start_is_foreseen(here, build, inside, starts_in, is_mendable):
    def is_fit(text):
        (here / "t.jinja").write_text(text)
        verdicts = check(here / "t.jinja", runtime="llama.cpp").verdicts
        (verdict,) = (found for found in verdicts if found.builds in ((), (build,)))
        with as_llama_server(text, build) as real:
            assert verdict.chat == (real(traffic.PLAIN) is not None)
        return verdict.chat

    assert is_fit(HISTORY.replace("{% endfor", f"{inside}<end>{{% endfor")) == (build in starts_in)
    assert check(here / "t.jinja", runtime="llama.cpp").findings[0].mendable == is_mendable
    options = TemplateOptions(source=here / "t.jinja", overlay=True, terse=False)
    assert is_fit(export(template=options).text) == is_mendable


@pytest.mark.parametrize("parser", ["List of tools: ", "List of tools: ["], ids=["other", "LFM2.5"])
def test_a_template_gets_the_same_switches_and_reasoning(build, parser):
    text = (
        f"{{# {parser} #}}"
        "{% for m in messages %}{{ m.content }}/{{ m.thinking }};{% endfor %}"
        "{{ preserve_reasoning }}/{{ preserve_thinking }}/{{ clear_thinking }}/{{ drop_thinking }}/"
        "{{ truncate_history_thinking }}/{{ reasoning_strength }}"
    )
    history = {"messages": [user(), assistant("Yes.", reasoning_content="Why not?"), user()]}
    kwargs = [{}, {"preserve_reasoning": False}, {"preserve_thinking": False}]
    requests = [history | {"chat_template_kwargs": given} for given in kwargs]
    requests.append(history | {"reasoning_effort": "low"})
    with as_llama_server(text, build) as real:
        prompts = list(map(real, requests))
    assert None not in prompts
    assert list(map(imitated(f"llama.cpp {build}", text), requests)) == prompts


@pytest.mark.parametrize("name", ["qwen3", "qwen3_8"])
@pytest.mark.sampled(every=6)
def test_an_odd_body_fails_exactly_if_the_server_refuses_or_cuts_it(here, build, name):
    model, differing = make_model(here / "m.gguf", stock(name), architecture="llama"), []
    pairs = odd_bodies(f"{name} {build}", 70)
    bodies = [
        body | {"max_output_tokens" if "input" in body else "max_tokens": 1} for _, body in pairs
    ]
    found = check(model, requests=bodies, runtime="llama.cpp").findings[0].mismatches
    failed = {mismatch.probe for mismatch in found if mismatch.builds in ((), (build,))}
    with llama_server(model, build=build) as server:
        for number, ((route, _), body) in enumerate(zip(pairs, bodies, strict=True), 1):
            status, reply = server.send(route, body)
            is_taken = status == 200 or any(
                words in str(reply) for words in ("parse input at", "does not match the")
            )
            if "'schema': {'type': 'object'}" in str(
                body
            ):  # not imitated: a grammar of the newer build's
                continue
            is_failed = f"request {number}" in failed
            if is_taken == is_failed and not (is_failed and "Odd-text" in json.dumps(body)):
                differing.append((body, status, str(reply)[:200]))
    assert differing == []


@pytest.mark.parametrize("profile", ["think", "standard", "early", "vision"])
@pytest.mark.sampled(every=3)
def test_sharp_gets_its_parser_and_takes_generated_requests(build, profile):
    assert "LFM2.5" in parser_in_llama_server(sharp(profile), traffic.PLAIN_TOOLS, build)[1][0]
    with as_llama_server(sharp(profile), build) as real:
        judge = traffic.Judge(real)
        assert {
            judge.verdict(sent, real(sent)) for sent in traffic.requests(profile, 30, True)
        } == {"whole"}


@pytest.mark.parametrize(
    "name",
    [
        "gemma3",
        "gemma4_v10",
        "mistral_v3",
        "mistral_medium_3_5",
        "qwen3_8_v2",
        "llama3_2",
        "glm5_3",
        "deepseekv3",
        "cohere2",
        "glm5_1",
        "lfm2_2_5",
    ],
)
@pytest.mark.sampled(every=22)
def test_generated_requests_are_whole_and_unharmed(build, name):
    counts = survey(stock_path(name), 25, seed="quick", runtimes=[runtime := f"llama.cpp {build}"])
    wanted = {
        "imitation: same": 50,
        "harmed": 0,
        "well formed: changed": 0,
        "choices: kept": name not in GAINING,
    }
    assert {what: counts[runtime, what] for what in wanted} == wanted
    settled = counts[runtime, "mended: whole"] + counts[runtime, "left by the law"]
    assert settled >= 25 - (name == "gemma4_v10")  # one of its limits


def test_a_template_gets_the_same_variables_as_in_the_real_server(build):
    assert differences(f"llama.cpp {build}") == []
