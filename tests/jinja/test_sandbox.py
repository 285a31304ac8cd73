"""Other people's templates render as in transformers, and cannot run away or break out."""

import os
import signal
import sys
import threading
from datetime import datetime

import pytest
from jinja2 import Environment, meta

from sharp_gguf import TemplateError
from sharp_gguf.checks.conversations import COMMON
from sharp_gguf.jinja import sandbox
from sharp_gguf.jinja.portable import without_generation_tags
from tests.support.engines import outcomes
from tests.support.stock import ALL_NAMES, VENDORS, stock


def rendered(text, contexts):
    program = sandbox.Program(text)
    return [program.render(context, datetime.now().isoformat()) for context in contexts]


def test_every_vendors_template_renders_as_in_transformers():
    contexts = [chat.context() for chat in COMMON.values()]
    for text in map(stock, ALL_NAMES):
        assert [outcome.text for outcome in rendered(text, contexts)] == outcomes(text)


@pytest.mark.parametrize(
    "text",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ 9 ** (9 ** (9 + messages | length)) }}",
    ],
)
def test_an_endless_template_is_stopped(text, monkeypatch):
    monkeypatch.setattr(sandbox, "TIME_LIMIT_SECONDS", 1.0)
    with pytest.raises(TemplateError, match="stopped, as it did not end in 1 s"):
        rendered(text, [{"messages": []}])


@pytest.mark.parametrize(
    "text",
    [
        "{{ 'a' * 10 ** 10 }}",
        "{% set n = namespace(s='a') %}{% for _ in range(99) %}{% set n.s = n.s ~ n.s %}"
        "{% endfor %}",
    ],
)
def test_a_hungry_template_is_stopped(text):
    with pytest.raises(TemplateError, match="stopped, as it needs too much memory"):
        rendered(text, [{}])


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'other' %}", "no loader"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        ("{{ raise_exception('No.') }}", "No."),
    ],
)
def test_a_templates_error_is_an_outcome(text, error):
    (outcome,) = rendered(text, [{"messages": []}])
    assert outcome.text is None
    assert error in outcome.error


def test_a_syntax_error_shows_its_line():
    with pytest.raises(TemplateError, match=r"(?s)on line 2: .*\n\{% iff x %\}"):
        sandbox.Program("fine\n{% iff x %}\n")


def test_what_a_template_reads_is_what_jinja2_says():
    environment = Environment(extensions=["jinja2.ext.loopcontrols"])
    for name in VENDORS[::4]:
        text = without_generation_tags(stock(name))
        undeclared = meta.find_undeclared_variables(environment.parse(text))
        assert sandbox.Program(text).reads == undeclared - {"raise_exception", "strftime_now"}


@pytest.mark.skipif(sys.platform != "linux", reason="it stops the child with a signal")
def test_time_in_which_the_child_cannot_run_is_not_held_against_a_template(monkeypatch):
    monkeypatch.setattr(sandbox, "TIME_LIMIT_SECONDS", 0.5)
    program, child = sandbox.Program("{{ 1 + n }}"), sandbox.start()._child
    child.send_signal(signal.SIGSTOP)
    threading.Timer(1.5, child.send_signal, [signal.SIGCONT]).start()
    assert program.render({"n": 1}).text == "2"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_child_renders_while_another_thread_holds_the_worker():
    held, done = threading.Event(), threading.Event()

    def hold():
        with sandbox._MAIN_SEAT.lock:
            held.set()
            done.wait()

    threading.Thread(target=hold).start()
    held.wait()
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(sandbox.Program("{{ 1 }}").render({}).text != "1")
    status = os.waitpid(child, 0)[1]
    done.set()
    assert status == 0


def test_many_renderings_at_once_keep_their_order_and_their_own_errors():
    program = sandbox.Program("{{ messages[0] if messages else raise_exception('none') }}")
    contexts = [program.as_json({"messages": list(text)}) for text in ("a", "b", "", "a", "c")]
    found = program.render_all(contexts, "2026-01-01", [])
    assert list(map(str, found)) == ["a", "b", "(error: none)", "a", "c"]


@pytest.mark.parametrize(
    ("code", "prompt"),
    [
        ("{% for (a,) in [[1]] %}{{ a }}{% endfor %}", "1"),
        ("{% set (a,) = [1] %}{{ a }}", "1"),
        ("{% call q(*[2]) %}x{% endcall %}", "2x"),
        ("{% call q(**{'a': 2}) %}x{% endcall %}", "2x"),
    ],
)
def test_what_only_llama_cpp_rejects_still_renders_in_any_place(code, prompt):
    macro = "{% macro q(a) %}{{ a }}{{ caller() }}{% endmacro %}"
    assert sandbox.Program(macro + code).render({}).text == prompt
