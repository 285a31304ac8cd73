"""What the rules say of other engines, proven in those engines."""

import subprocess
from contextlib import suppress
from dataclasses import replace
from functools import partial

import minijinja
import pytest

from sharp_gguf import TemplateError, TemplateOptions, check, patch, render, set_metadata
from sharp_gguf.jinja import constructs
from sharp_gguf.jinja.chats import user
from sharp_gguf.jinja.sandbox import Program
from sharp_gguf.runtimes.llama_tokens import PRE_TOKENIZERS
from tests.support.engines import (
    as_llama_server,
    imitated,
    in_javascript,
    in_minijinja,
    in_transformers,
    runnable,
)
from tests.support.planted import CONTROL, FAULTS, NORMAL, Model, vendors
from tests.support.program import run
from tests.support.programs import BUILDS, llama_server, llama_tool
from tests.support.stock import stock

VALUES = {"s": "ab c", "l": [1, 2], "m": {"a": 1}, "ms": [{"a": 1}]}
ARGUMENTS = {
    "attr": "'a'",
    "batch": 2,
    "slice": 2,
    "groupby": "'a'",
    "center": 9,
    "truncate": 5,
    "wordwrap": 3,
}
ARGUMENTS |= dict.fromkeys(["zfill", "ljust", "rjust"], 5) | {
    "join": "['a']",
    "select": "'equalto', 1",
    "reject": "'equalto', 1",
}
ARGUMENTS |= dict.fromkeys(
    ["find", "rfind", "count", "index", "partition", "rpartition", "removeprefix", "removesuffix"],
    "'a'",
)
ARGUMENTS |= {"rindex": "'a'", "translate": "'a'"}
OPERANDS = dict.fromkeys(
    ["unique", "select", "reject", "batch", "count", "max", "min", "slice", "sum", "random"], "l"
)
OPERANDS |= {"attr": "m", "groupby": "ms", "round": 1.5, "copy": "m"}
OPERANDS |= {"xmlattr": "m", "filesizeformat": 2}
EXAMPLES = {
    "an index after a dot": "{{ ms.0.a }}",
    "a key that is not a string": "{{ {1: 2}[1] }}",
    "`| string` on a mapping": "{{ m | string }}",
    "`.items()` on a mapping with the key `items`": "{{ {'items': 1}.items() | list }}",
    "a numeric escape": r"{{ '\u00e9' }}",
    "a test with an argument": "{{ 2 is eq(2) }}",
    "sorted keys in JSON": "{{ m | tojson(sort_keys=true) }}",
    "a + on a tag": "{%+ if 1 %}{% endif %}",
    "a chain of comparisons": "{{ 1 < 2 < 3 }}",
    "a recursive loop": "{% for a in l recursive %}{% endfor %}",
    "formatting with %": "{{ '%s' % s }}",
    "tag call": "{% macro q() %}{{ caller() }}{% endmacro %}{% call q() %}x{% endcall %}",
    "tag with": "{% with a = 1 %}{% endwith %}",
    "tag raw": "{% raw %}{{ {% endraw %}",
    "tag block": "{% block a %}{% endblock %}",
    "tag autoescape": "{% autoescape false %}{% endautoescape %}",
    "test sameas": "{{ 2 is sameas(2) }}",
    "test le": "{{ 2 is le(2) }}",
    "filter count": "{{ l | count }}",
    "function cycler": "{{ cycler(1) and 1 }}",
    "* in a call": "{{ l | join(*[',']) }}",
    "** in a call": "{{ m | tojson(**{'indent': 2}) }}",
    "a + or - before a variable": "{{ l[-m.a] }}",
    "`replace` with a count": "{{ s.replace('a', 'b', 1) }}",
    "several prefixes or suffixes at once": "{{ s.startswith(('a', 'b')) }}",
    "an unusual escape": r"{{ '\0' }}",
    "a number in another notation": "{{ 1_000 }}",
    "a tuple with fewer than two items": "{{ s in ('a',) }}",
    "a test's argument without brackets": "{{ 2 is not divisibleby 2 }}",
    "a name outside ASCII": "{% set \u00e9 = 1 %}",
    "a filter on a `set` block": "{% set a | upper %}x{% endset %}{{ a }}",
    "a tuple without brackets": "{% for a in 1, 2 %}{% endfor %}",
    "chained filters on a block": "{% filter upper | trim %}x{% endfilter %}",
    "`| string` on null": "{{ m.get('x') | string }}",
    "a minus sign after a keyword": "{{ 1 if s else -1 }}",
    "tag print": "{% print s %}",
    "test filter": "{{ s is filter }}",
    "method changed": "{% for a in l %}{{ loop.changed(a) }}{% endfor %}",
    "method cycle": "{% for a in l %}{{ loop.cycle(1) }}{% endfor %}",
}


def example(construct):
    kind, name = construct.split()[0], construct.split()[-1]
    operand, argument = OPERANDS.get(name, "s"), ARGUMENTS.get(name, "")
    forms = {
        "filter": f"{operand} | {name}" + f"({argument})" * bool(argument),
        "method": f"{'m' if name == 'copy' else 's'}.{name}({argument})",
        "test": f"1 is {name}",
        "function": f"{name}()",
        "operator": f"5 {name} 2",
    }
    return EXAMPLES.get(construct) or f"{{{{ {forms[kind]} }}}}"


def takes_it(engine, *arguments):
    with suppress(AssertionError, TemplateError, minijinja.TemplateError):
        engine(*arguments)
        return True
    return False


def in_llama_cpp(folder, text):
    """Our imitation must agree with it, whether a request reaches the construct or not."""
    guarded = f"{{% if s is defined %}}{text}{{% endif %}}{{{{ messages[0].content }}}}"
    (path := folder / "t.jinja").write_text(guarded)
    requests = [{"messages": [user()], "chat_template_kwargs": one} for one in ({}, VALUES)]
    with as_llama_server(guarded) as real:
        taken = [real(one) is not None for one in requests]
    assert [takes_it(partial(render, runtime="llama.cpp"), path, one) for one in requests] == taken
    with as_llama_server(guarded, BUILDS[1]) as real:
        ours = imitated(f"llama.cpp {BUILDS[1]}", guarded)
        assert list(map(ours, requests)) == list(map(real, requests))
    return taken[1]


@pytest.mark.parametrize(
    "construct", [*constructs.REJECTED_BY, constructs.NamedConstruct("filter", "upper")], ids=str
)
@pytest.mark.sampled(every=10)
def test_exactly_the_listed_engines_reject_a_construct(tmp_path, construct):
    text = example(str(construct))
    in_transformers(text, VALUES)
    program = Program(text)
    assert construct in (*program.constructs, *program.render(VALUES).met)
    taken = {
        constructs.LLAMA_CPP: in_llama_cpp(tmp_path, text),
        constructs.JAVASCRIPT: takes_it(in_javascript, text, [VALUES]),
        constructs.MINIJINJA: takes_it(in_minijinja, text, [VALUES]),
    }
    assert tuple(name for name in taken if not taken[name]) == constructs.REJECTED_BY.get(
        construct, ()
    )


def test_which_constructs_keep_an_engine_from_loading_a_template():
    """A branch that is never taken holds each."""
    guarded = {
        construct: f"{{% if unset %}}{example(str(construct))}{{% endif %}}"
        for construct in constructs.REJECTED_BY
    }
    uses = {text: set(Program(text).constructs) for text in guarded.values()}
    for name, engine in (
        (constructs.MINIJINJA, in_minijinja),
        (constructs.JAVASCRIPT, in_javascript),
    ):
        unread = constructs.NOT_LOADED_BY[name]
        loading = [text for text in guarded.values() if uses[text].isdisjoint(unread)]
        assert engine("".join(loading), [{}]) == [""]
        assert [str(each) for each in unread if takes_it(engine, guarded[each], [{}])] == []


@pytest.mark.parametrize(
    ("code", "taken"),
    [
        *((one, False) for one in ("s | last", "m | last", "s | reverse", "m | sort", "s < 'b'")),
        ("[s] | map('trim') | list", False),
        ("ms | map(attribute='a') | list", True),
        *((one, True) for one in ("l | last", "l[-1] - m.a", r"'\\u\n'", "s is string and 1")),
    ],
)
def test_what_llama_cpp_takes_can_depend_on_the_value_or_the_spelling(tmp_path, code, taken):
    assert in_llama_cpp(tmp_path, f"{{{{ {code} }}}}") == taken


def test_a_template_that_llama_cpp_cannot_load_is_not_called_fit(here):
    (here / "t.jinja").write_text(stock("qwen2_5") + "{% raw %}{% endraw %}")
    said = run("check", "t.jinja").out
    assert "In llama.cpp and other hosts it is fit for neither chat nor agents." in said
    assert (
        "does not start, as the template uses"
        in run("check", "t.jinja", "--runtime", "llama.cpp", code=1).out
    )


CHATML, HARMONY = vendors()["qwen3"], Model(stock("gptoss"), "<|start|>", "<|return|>")


def passes(model, rule):
    return next(one.passed for one in check(model).findings if one.id == rule)


@pytest.mark.parametrize(
    ("model", "closer", "stops"),
    [
        (CHATML, "<|im_end|>", True),
        (FAULTS["tokenizer"](CHATML), "<|im_end|>", True),
        (FAULTS["turn-end"](CHATML), "<|done|>", False),
        (replace(FAULTS["turn-end"](CHATML), eos="<|done|>"), "<|done|>", True),
        (
            replace(HARMONY, text=HARMONY.text.replace('+ "<|return|>"', '+ "<|end|>"')),
            "<|end|>",
            False,
        ),
    ],
    ids=["by id", "by name", "by neither", "by an unusual id", "not in Harmony"],
)
def test_turn_end_says_whether_llama_cpp_stops(tmp_path, model, closer, stops):
    path = runnable(model, tmp_path / "m.gguf")
    with llama_server(path) as server:
        body = {
            "prompt": "a",
            "n_predict": 5,
            "logit_bias": [[list(model.tokens()).index(closer), 99]],
        }
        assert (server.ask("/completion", body)["stop_type"] == "eos") == stops
    assert passes(path, "turn-end") == stops


@pytest.mark.parametrize(
    ("model", "marker", "kind", "whole"),
    [
        (CHATML, "<|im_start|>", CONTROL, True),
        (CHATML, "<|im_start|>", 4, True),
        (CHATML, "<|im_start|>", NORMAL, False),
        (CHATML, "<|im_start|>", None, False),
        (CHATML, "<|im_end|>", NORMAL, True),
        (HARMONY, "<|message|>", NORMAL, True),
    ],
    ids=range(6),
)
def test_control_tokens_says_whether_llama_cpp_splits(tmp_path, model, marker, kind, whole):
    path = runnable(replace(model, changed={marker: kind}), tmp_path / "m.gguf")
    with llama_server(path) as server:
        assert (len(server.ask("/tokenize", {"content": marker})["tokens"]) == 1) == whole
    assert passes(path, "control-tokens") == whole


@pytest.mark.parametrize("printed", [1, 2])
def test_bos_says_whether_llama_cpp_starts_with_two(tmp_path, printed):
    path = runnable(CHATML.after("{{ bos_token }}" * printed), tmp_path / "m.gguf")
    with llama_server(path) as server:
        prompt = server.ask("/apply-template", {"messages": [user()]})["prompt"]
        tokens = server.ask("/tokenize", {"content": prompt, "add_special": True})["tokens"]
    assert tokens.count(0) == printed
    assert passes(path, "bos") == (printed == 1)


@pytest.mark.parametrize(
    "name",
    [
        "qwen3",
        "qwen3_coder",
        "llama3_1",
        "gemma",
        "gemma4",
        "gptoss",
        "mistral_v2",
        "smolvlm",
    ],
)
@pytest.mark.sampled(every=3)
def test_the_server_renders_any_family_alike(tmp_path, name):
    path = runnable(Model(stock(name), "", "</s>"), tmp_path / "m.gguf")
    with llama_server(path) as server:
        findings = check(path, server=server.url).findings
    rows = [row for row in findings if "server" in row.id and row.id != "server-drops"]
    assert [row.mismatches for row in rows] == [(), ()]


def test_the_server_shows_what_only_its_engine_rejects(tmp_path):
    text = stock("qwen3").replace(
        "{%- if tools %}", "{%- if tools %}{{ tools | map(attribute='type') | max }}"
    )
    path = runnable(replace(CHATML, text=text), tmp_path / "m.gguf")
    with llama_server(path) as server:
        report = check(path, server=server.url)
    assert not report.passed
    assert "tools" in [one.probe for one in report.findings[-1].mismatches]


def test_a_router_that_cannot_load_the_template_is_a_finding(tmp_path):
    path = runnable(CHATML.after("{% with a = 1 %}{% endwith %}"), tmp_path / "m.gguf")
    with llama_server(path, "--models-dir", tmp_path, router=True) as server, server.nudged("m"):
        report = check(path, server=server.url, timeout_seconds=60)
    assert not report.passed
    assert "server" in report.findings[-1].id


def test_llama_cpp_does_not_start_with_a_template_that_needs_tools_to_be_none(tmp_path):
    path = runnable(Model(stock("olmo3_instruct"), "", "<|im_end|>"), tmp_path / "m.gguf")
    with pytest.raises(AssertionError, match="Undefined"), llama_server(path):
        pass
    assert not passes(path, "engines")
    patch(path, in_place=True, template=TemplateOptions(overlay=True))
    with llama_server(path) as server:
        assert "Hi" in server.ask("/apply-template", {"messages": [user()]})["prompt"]


def test_a_pre_tokenizer_is_known_if_llama_cpp_loads_it(tmp_path):
    path = runnable(CHATML, tmp_path / "m.gguf")
    for name, loads in [
        *((one, True) for one in ("qwen2", "llama-bpe", "tekken", "gpt-4o")),
        ("qwen9", False),
    ]:
        set_metadata(path, {"tokenizer.ggml.pre": name}, in_place=True)
        done = subprocess.run(
            [llama_tool("llama-tokenize"), "-m", path, "-p", "a"], capture_output=True
        )
        assert (done.returncode == 0, name in PRE_TOKENIZERS) == (loads, loads)
