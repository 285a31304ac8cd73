"""An error names the engine's message and the vendor's line, whatever we put before that."""

import hashlib
import json
import re

import pytest

from sharp_gguf import TemplateError, __version__, check, render
from sharp_gguf.checks.template import TemplateCache
from sharp_gguf.jinja.chats import chat, say, user
from tests.support.files import small_model, stored_template
from tests.support.program import run
from tests.support.programs import llama_tool
from tests.support.stock import stock

MESSAGE = "System message must be at the beginning."
QWEN = stock("qwen3_5_think")


def line_with(words, text):
    return max(number for number, line in enumerate(text.splitlines(), 1) if words in line)


def error_of(report, rule):
    return next(finding.error for finding in report.findings if finding.id == rule)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.sampled(every=2)
def test_the_line_is_the_vendors_under_all_that_we_add(here, line_end):
    """The text is respelt for its `max`, and keeps a construct that has no other spelling."""
    text = "{% set most = [1,\n2] | max %}\n" + QWEN + "\n{{ unset | wordcount if unset }}"
    model = small_model(here / "m.gguf", text.replace("\n", line_end).encode(), "qwen35")
    run("fix", model, "--ignore", "late-system", "--thinking", "off")
    assert stored_template(model).count(b"{# sharp-gguf") == 2
    assert b"| max" not in stored_template(model)
    report = check(model, runtime="llama.cpp")
    raised, rejected = error_of(report, "late-system"), error_of(report, "engines")
    assert (raised.message, raised.line) == (MESSAGE, line_with(MESSAGE, text))
    assert raised.source == text.splitlines()[raised.line - 1].strip()
    assert (rejected.line, "wordcount" in rejected.message) == (line_with("wordcount", text), True)


def test_a_syntax_error_and_an_error_in_a_macro_have_their_lines(here):
    (here / "t.jinja").write_text("a\nb\n{% if %}")
    assert error_of(check("t.jinja"), "renders").line == 3
    (here / "t.jinja").write_text("{% macro m() %}\n{{ 1 + messages }}{% endmacro %}\n{{ m() }}")
    assert error_of(check("t.jinja"), "renders").line == 2


def test_a_real_server_names_the_same_line():
    late = chat(user(), say("system", "Be kind."))
    with TemplateCache().load(QWEN).served_by(str(llama_tool("llama-server"))) as trial:
        assert trial.error_in(trial.render(late), late).line == line_with(MESSAGE, QWEN)


def test_the_line_is_shown_by_default_and_a_verbose_finding_stands_alone(here):
    model, line = small_model(here / "m.gguf", "qwen3_5_think", "qwen35"), line_with(MESSAGE, QWEN)
    command = "check", model, "--runtime", "llama.cpp"
    assert f"line {line}: {MESSAGE}" in run(*command).out
    (report,) = run(*command, "--json").files
    (late,) = (finding for finding in report["checks"] if finding["id"] == "late-system")
    assert late["mismatches"][0]["error"]["line"] == line

    said = run(*command, "--verbose").out
    finding = re.search(r"\(late-system.*\n(?: .*\n)+", said)[0]
    for needed in (__version__, hashlib.sha256(QWEN.encode()).hexdigest(), f"line {line}: "):
        assert needed in finding
    with pytest.raises(TemplateError, match=MESSAGE):
        render(model, json.loads(re.search(r"request: +(.*)", finding)[1]))
