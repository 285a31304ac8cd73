"""Each option of `check` takes effect, and the exit code is the verdict on all the targets."""

import json

from tests.support.files import lfm, small_model
from tests.support.program import run

TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
FAST = ("--runtime", "transformers")


def write_template(path, text=TURNS):
    path.write_text(text, "utf-8")
    return path.name


def rows_of(report):
    return {row["id"]: row["passed"] for row in report["checks"]}


def test_an_ignored_rule_is_not_run_and_the_others_are(here):
    template = write_template(here / "t.jinja")
    (ignoring,) = run("check", template, "--json", "--ignore", "system", *FAST, code=None).files
    assert rows_of(ignoring).keys() & {"system", "renders"} == {"renders"}


def test_a_request_is_judged(here):
    template = write_template(here / "t.jinja", TURNS.replace("messages", "messages[-1:]"))
    history = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]
    (here / "r.json").write_text(json.dumps({"messages": history}))
    (report,) = run("check", template, "--request", "r.json", "--json", *FAST, code=1).files
    assert rows_of(report)["request"] is False


def test_a_run_that_checked_nothing_does_not_pass(here):
    small_model(here / "a-mmproj.gguf", None, "clip")
    small_model(here / "b-mmproj.gguf", None, "clip")
    run("check", ".", code=1)


def test_a_lone_target_that_cannot_be_read_is_an_error_and_no_table(here):
    (here / "cut.gguf").write_bytes(bytes(lfm())[:-1])
    ran = run("check", "cut.gguf", code=1)
    assert (ran.out, ran.err.count("cut off")) == ("", 1)


def test_each_of_several_targets_that_cannot_be_read_is_reported(here):
    for name in ("a.gguf", "b.gguf"):
        (here / name).write_bytes(bytes(lfm())[:-1])
    ran = run("check", "a.gguf", "b.gguf", "--json", code=1)
    assert [(report["path"], report["passed"]) for report in ran.files] == [
        ("a.gguf", False),
        ("b.gguf", False),
    ]
    assert ran.err.count("cut off") == 2


def test_a_lone_installed_model_that_cannot_be_read_is_a_row_of_the_table(home):
    path = small_model(home / ".lmstudio/models/acme/lfm/cut.gguf")
    path.write_bytes(path.read_bytes()[:-1])
    ran = run("check", "--installed", code=1)
    assert ("cut.gguf" in ran.out, ran.err) == (True, "")


def test_a_machine_whose_only_installed_file_holds_no_chat_model_passes(home):
    small_model(home / ".lmstudio/models/acme/lfm/mmproj.gguf", None, "clip")
    run("check", "--installed")
