"""`check` answers the question that was asked: about a server, a request, an edit or a folder."""

import hashlib
import re
import shlex
from pathlib import Path

import pytest

from scripts.sample_model import make_model
from sharp_gguf import check, check_all, export, fix, inspect, patch, restore
from sharp_gguf.cli.check_views import show_report
from sharp_gguf.jinja.chats import assistant, say, user
from tests.support.engines import runnable
from tests.support.files import small_model, stored_template
from tests.support.planted import Model
from tests.support.program import run
from tests.support.programs import llama_server
from tests.support.stock import stock

RESTART = "Restart the server with {}, and without --chat-template or --chat-template-file."
QWEN = stock("qwen3_5_think")


@pytest.fixture
def shown(capsys):
    """Return a function that gives the lines of a report, with folded ones joined again."""

    def lines_of(*target, verbose=False, **options):
        show_report(check(*target, **options), verbose=verbose)
        return re.sub(r"\n  (?=\S)(?!ok|error|degraded)", " ", capsys.readouterr().out).splitlines()

    return lines_of


def test_a_server_says_whether_sharp_is_on(here, shown):
    model = make_model(here / "m.gguf", stock())
    with llama_server(model) as server:
        report = check(server=server.url)
        assert {verdict.runtime for verdict in report.verdicts} == {"llama.cpp"}
        lines = shown(server=server.url)
        assert lines[0].startswith("The server's template is stock (think). In llama.cpp, ")
        assert lines[-1].endswith(f": sharp-gguf patch {model} --in-place")
        assert "other hosts" not in "".join(lines)

        patch(model, "copy.gguf")
        assert shown("copy.gguf", server=server.url)[-1] == RESTART.format("copy.gguf")
        patch(model, in_place=True)
        assert shown(server=server.url) == [
            "The server's template is stock (think).",
            f"The template in {model} is sharp (think, terse on).",
            RESTART.format(model),
        ]
    with llama_server(model) as server:
        lines = shown(server=server.url)
        assert lines[0].startswith("The server's template is sharp (think, terse on). ")
        assert "estart" not in "".join(lines)
        restore(model)
        assert shown(server=server.url)[1:] == [
            f"The template in {model} is stock (think).",
            RESTART.format(model),
        ]


def test_a_template_file_that_the_server_was_given_is_judged(here, shown):
    model = make_model(here / "m.gguf", stock())
    export("sharp.jinja")
    with llama_server(model, "--chat-template-file", here / "sharp.jinja") as server:
        lines = shown(server=server.url)
    assert lines[0].startswith("The server's template is sharp (think, terse on). In llama.cpp")
    assert "is stock (think). Unless you gave the server a template file, restart" in "".join(lines)


def test_a_server_counts_the_mends_and_notices_changed_tokens(here, shown):
    model = runnable(Model(QWEN, "", "<|im_end|>"), here / "m.gguf")
    count = len(fix(model, llama_server=False)[0].mended)
    with llama_server(model) as server:
        first = shown(server=server.url)[0]
        assert first.startswith(f"The server's template is the vendor's with {count} mends. ")
        run("set", model, "tokenizer.ggml.eos_token_id=<|im_start|>", "--in-place")
        assert shown(server=server.url)[1:] == [
            f"The token settings of {model} have changed since the server started.",
            RESTART.format(model),
        ]


def test_a_request_gets_its_own_answer_and_the_other_faults_one_line(here, shown):
    small_model(here / "m.gguf", "qwen3_5_think", "qwen35")
    messages = [user("a"), assistant("b"), user("c"), say("system", "d"), user("e")]
    lines = shown("m.gguf", requests={"messages": messages})
    assert lines[0].startswith("FAIL  request 1 fails in llama.cpp: ")
    assert re.search(r"It is enough to send messages .*\b4\b", "".join(lines))
    assert sum(line.startswith(("FAIL", "warn")) for line in lines) == 1
    assert lines[-2].startswith("Of the other checks of this template, ")
    assert lines[-1] == "To mend the template: sharp-gguf fix m.gguf"
    assert shown("m.gguf", requests={"messages": [user()]})[0].startswith("The template gets all")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("{% if loop.index != 4 %}{{ m.content }}{% endif %}", "the text of message 4 never"),
        (
            "{% if loop.index not in (2, 4) %}{{ m.content }}{% endif %}",
            "of messages 2 and 4 never",
        ),
        ("{{ raise_exception(m.content) if loop.index == 4 else m.content }}", "text of message 4"),
    ],
)
def test_a_lost_text_is_named_by_its_message(here, shown, body, expected):
    Path("t.jinja").write_text(f"{{% for m in messages %}}<{{{{ m.role }}}}>{body}{{% endfor %}}")
    messages = [user("a"), assistant("b"), user("c"), assistant("d"), user("e")]
    said = " ".join(shown("t.jinja", requests={"messages": messages}, runtime="transformers"))
    assert expected in said
    assert not re.search(r"[A-Z][a-z]+-\d", said)


def test_an_edit_of_the_exported_sharp_shows_its_lines_and_can_be_kept(model, shown):
    lines = ["{# mine #}", *export().text.split("\n")]
    (number,) = (
        at for at, line in enumerate(lines, 1) if "[no result]" in line and "{#" not in line
    )
    lines[number - 1] = lines[number - 1].replace("[no result]", "[no reply]")
    Path("t.jinja").write_bytes("\r\n".join(lines).encode())
    said = "\n".join(shown("t.jinja"))
    assert "line 1 now: «{# mine #}»" in said
    assert re.search(
        rf"line {number} was: .*no re«sult».*\n.*line {number} now: .*no re«ply»", said
    )
    assert "sharp-gguf export" not in said
    run(
        "patch",
        model,
        "--in-place",
        *re.search(r"To keep the edit.* (--template \S+)\.", said)[1].split(),
    )
    assert b"[no reply]" in stored_template(model)


def test_a_respelt_template_is_reported_with_its_vendors_line_and_hash(here):
    line = "{{ raise_exception('no') if ([messages | length, 1] | max) == 5 }}"
    text = f"{stock('qwen2_5')}\n{line}"
    model = small_model(here / "m.gguf", text.encode(), "qwen2")
    fix(model, llama_server=False)
    assert b"| max" not in stored_template(model)
    report = check(model)
    assert report.template_sha256 == hashlib.sha256(text.encode()).hexdigest()
    errors = [finding.error for finding in report.findings if finding.error]
    assert {error.source for error in errors if error.message == "no"} == {text.split("\n")[-1]}


def test_a_kept_original_is_no_odd_sibling_and_is_left_alone(here):
    for quant in ("Q4_K_M", "Q5_K_M", "Q8_0"):
        small_model(here / f"m-{quant}.gguf")
    patch("m-Q4_K_M.gguf", "m-Q4_K_M-sharp.gguf")
    assert not any(found.differs_from_siblings for found in inspect("."))
    assert "siblings" not in {found.id for report in check_all(".") for found in report.findings}
    (step,) = (line for line in run("inspect", ".").out.splitlines() if "sharp-gguf" in line)
    assert ("m-Q8_0.gguf" in step, "m-Q4_K_M.gguf" in step) == (True, False)

    small_model(here / "m-Q6_K.gguf", "early")
    odd = [Path(found.path).name for found in inspect(".") if found.differs_from_siblings]
    assert odd == ["m-Q6_K.gguf"]


@pytest.mark.parametrize("rule", ["siblings", "base"])
@pytest.mark.sampled(every=2)
def test_the_fault_that_sets_a_quant_apart_comes_first_with_a_step_that_cures_it(here, rule):
    base = small_model(here / "base.gguf", "qwen3_5_think", "qwen35")
    for quant, name in {"Q4_0": "qwen3_5_think", "Q5_0": "qwen3", "Q8_0": "qwen3_5_think"}.items():
        small_model(here / f"quants/m-{quant}.gguf", name, "qwen35")
    options = ["--base", base, "--ignore", "siblings"] if rule == "base" else []
    said = run("check", "quants", *options, code=None).out
    (row,) = (line for line in said.splitlines() if f"({rule})" in line)
    assert row.startswith(str(Path("quants/m-Q5_0.gguf")))
    (step,) = re.findall(r"(?m)^Next step for .*m-Q5_0.gguf: sharp-gguf (.*)", said)
    run(*shlex.split(step))
    assert f"({rule})" not in run("check", "quants", *options, code=None).out


@pytest.mark.parametrize("sound_quants", [["Q4_0"], ["Q4_0", "Q5_0"]], ids=["tie", "majority"])
def test_a_row_shows_a_models_own_error_before_its_difference_from_others(here, sound_quants):
    for quant in sound_quants:
        small_model(here / f"m-{quant}.gguf", b"{{ messages | tojson }}", "llama")
    small_model(here / "m-Q8_0.gguf", b"{{ raise_exception('no') }}", "llama")
    said = run("check", ".", code=1).out
    (row,) = (line for line in said.splitlines() if line.startswith("m-Q8_0.gguf"))
    assert "(renders)" in row
    assert "Next step for m-Q8_0.gguf: " in said


@pytest.mark.parametrize(("name", "drops_reasoning"), [("qwen3_8", False), ("qwen3", True)])
def test_the_cost_of_keeping_the_cache_is_said_only_where_it_applies(here, name, drops_reasoning):
    model = small_model(here / "m.gguf", name, "qwen35")
    (result,) = fix(model, keep_cache=True, llama_server=False)
    assert any("past reasoning" in warning for warning in result.warnings) == drops_reasoning
