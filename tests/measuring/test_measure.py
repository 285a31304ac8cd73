"""`measure`, against a stand-in whose effect is known, and a real `llama-server`."""

import json
import random
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

from scripts.sample_model import make_model
from sharp_gguf import FormatError, RefusedError, StorageError, TemplateOptions, measure, patch
from sharp_gguf.measuring.bootstrap import ratio_of_sums
from sharp_gguf.measuring.tasks import BUNDLED, Task, read_tasks
from tests.support.program import run
from tests.support.programs import llama_server
from tests.support.servers import serving
from tests.support.stock import stock

TASKS = [{"prompt": f"Say {number}", "expect": str(number)} for number in range(40)]
LINES = "".join(f"{json.dumps(task)}\n" for task in TASKS)


class Model:
    """With terseness its replies are about `ratio` as long, and every `wrong`th is wrong."""

    def __init__(self):
        self.ratio, self.wrong, self.cost, self.asked, self.trouble = 0.5, 0, 80, [], lambda _: None

    def __call__(self, request):
        if request.path == "/v1/models":
            return 200, {}, [b'{"data": [{"id": "toy"}]}']
        body = json.loads(request.body)
        terse, number = (
            body["chat_template_kwargs"]["terse"],
            int(body["messages"][0]["content"][4:]),
        )
        if body["max_tokens"] > 4:
            self.asked.append(body)
            if status := self.trouble(number):
                said = {"error": {"message": f"No, {request.headers['Authorization']}"}}
                return status, {"Retry-After": 0}, [json.dumps(said).encode()]
        noise = random.Random(f"{body['seed']} {terse}").uniform(0.9, 1.1)
        tokens = round((100 + 10 * number) * noise * (self.ratio if terse else 1))
        spoilt = terse and self.wrong and number % self.wrong == 0
        choice = {
            "message": {"content": f"<think>{number}</think>It is {'x' if spoilt else number}."}
        }
        choice["finish_reason"] = "length" if tokens > body["max_tokens"] else "stop"
        usage = {
            "prompt_tokens": 9 + self.cost * terse,
            "completion_tokens": min(tokens, body["max_tokens"]),
        }
        usage["completion_tokens_details"] = {"reasoning_tokens": 1}
        return 200, {}, [json.dumps({"choices": [choice], "usage": usage}).encode()]


@pytest.fixture
def toy(here):
    Path("tasks.jsonl").write_text(LINES)
    model = Model()
    with serving(model) as model.url:
        model.measure = lambda **options: measure(model.url, **{"tasks": "tasks.jsonl"} | options)
        yield model


def test_a_known_effect(toy):
    toy.wrong = 4
    found = toy.measure(jobs=4, repeats=2)
    assert (found.tasks, found.pairs, found.prompt_tokens, found.warnings) == (40, 80, 80, ())
    assert -0.53 < found.token_change.low < -0.5 < found.token_change.high < -0.47
    assert (found.on.correct, found.off.correct, found.correct_change.estimate) == (0.75, 1, -0.25)
    assert found.off.answer_tokens == found.off.completion_tokens - 1
    assert (
        found.summary
        == "Terseness gave replies 50% shorter, and 25 percentage points fewer right answers."
    )
    assert toy.measure(repeats=2) == found


def test_no_effect(toy):
    toy.ratio = 1
    said = run("measure", "--server", toy.url, "--tasks", "tasks.jsonl").out
    assert "no clear difference in length, and no clear difference in right answers" in said


def test_the_two_requests_differ_in_the_switch_alone_and_take_turns(toy):
    toy.measure(limit=4)
    sides = [body.pop("chat_template_kwargs")["terse"] for body in toy.asked]
    assert sides == [True, False, False, True] * 2
    assert toy.asked[::2] == toy.asked[1::2]
    assert len({body["seed"] for body in toy.asked}) == 4


def test_a_switch_that_does_nothing_stops_it(toy):
    toy.cost = 0
    said = run("measure", "--server", toy.url, "--tasks", "tasks.jsonl", "--log", "log", code=1).err
    assert ("not patched" in said, toy.asked, Path("log").exists()) == (True, [], False)


@pytest.mark.parametrize("count", [15, 60])
@pytest.mark.parametrize("kind", ["tokens", "right answers"])
def test_the_interval_holds_the_truth_about_95_times_in_100(kind, count):
    rng, held, runs = np.random.default_rng(1), 0, 600
    for _ in range(runs):
        if kind == "tokens":
            length = rng.lognormal(4.5, 0.7, count)
            on, off = (mean * length * rng.gamma(6, 1 / 6, count) for mean in (0.6, 1))
            found, truth = ratio_of_sums(list(on - off), list(off)), -0.4
        else:
            on, off = (rng.random(count) < share for share in (0.6, 0.7))
            found, truth = ratio_of_sums(list(on * 1.0 - off), [1] * count), -0.1
        held += found.low <= truth <= found.high
    assert 0.92 <= held / runs <= 0.98


def test_failures_and_cut_replies_are_counted_and_shown(toy):
    busy = [429, 503]
    toy.trouble = lambda number: busy.pop() if busy else 500 if number in (5, 6) else None
    options = ["--tasks", "tasks.jsonl", "--max-tokens", 400, "--log", "log", "--api-key", "sesame"]
    ran = run("measure", "--server", toy.url, *options, "--json")
    found = json.loads(ran.raw)
    assert (found["pairs"], found["on"]["failed"], found["off"]["failed"]) == (38, 2, 2)
    assert (found["on"]["cut"], found["off"]["cut"] > 0.15) == (0, True)
    assert all(text in ran.err for text in ("4 of the requests failed", "cut at the limit"))
    assert "No, Bearer" in Path("log").read_text()
    assert "sesame" not in Path("log").read_text() + ran.out + ran.err


def test_a_server_that_keeps_failing_ends_the_run(toy):
    toy.trouble = lambda number: 500 if number > 2 else None
    ran = run("measure", "--server", toy.url, "--tasks", "tasks.jsonl", code=1)
    assert ("3 of 40 pairs" in ran.out, "keeps failing" in ran.err, "too few tasks" in ran.err) == (
        True,
    ) * 3


def test_ctrl_c_reports_the_pairs_so_far_and_the_log_goes_on(toy):
    def interrupt(done, _):
        if done == 11:
            raise KeyboardInterrupt

    so_far = toy.measure(log="log", progress=interrupt)
    assert (so_far.stopped, so_far.pairs) == ("interrupted", 5)
    assert toy.measure(log="log") == toy.measure()


@pytest.mark.parametrize("lost_bytes", [0, 1, 20, 10**6])
def test_a_log_cut_off_anywhere_asks_only_for_what_is_missing(toy, lost_bytes):
    whole = toy.measure(log="log")
    data = Path("log").read_bytes()
    Path("log").write_bytes(data[: max(len(data) - lost_bytes, 9)])
    toy.asked.clear()
    assert toy.measure(log="log") == whole
    assert len(toy.asked) == {0: 0, 1: 0, 20: 1, 10**6: 80}[lost_bytes]
    assert Path("log").read_bytes().rstrip() == data.rstrip()


def test_a_log_from_other_settings_or_another_file_is_refused(toy):
    toy.measure(log="log", limit=3)
    before = Path("log").read_bytes()
    Path("other.txt").write_text("Say 1")
    for options in ({"max_tokens": 9}, {"model": "x"}, {"tasks": "other.txt"}):
        with pytest.raises(RefusedError, match="other settings"):
            toy.measure(log="log", **options)
    toy.cost = 7
    with pytest.raises(RefusedError, match="terseness prompt"):
        toy.measure(log="log")
    for name in ("tasks.jsonl", "other.txt"):
        with pytest.raises(FormatError, match="not a log"):
            toy.measure(log=name)
    assert (Path("log").read_bytes(), Path("tasks.jsonl").read_text()) == (before, LINES)


def test_a_log_of_version_1_still_opens(toy):
    """The file in `data` stands for users' logs. Never write it again."""
    shutil.copy(Path(__file__).parent / "data" / "log-v1.jsonl", "log")
    assert (toy.measure(log="log", limit=3).pairs, toy.asked) == (3, [])


def test_task_files_as_people_save_them(here):
    Path("a.jsonl").write_text(LINES)
    Path("b.jsonl").write_bytes(b"\xef\xbb\xbf\r\n" + LINES.replace("\n", " \r\n\r\n").encode())
    assert read_tasks(Path("b.jsonl")) == read_tasks(Path("a.jsonl"))
    Path("c.TXT").write_bytes(b"\xef\xbb\xbfOne\r\n\r\n{Two}\r\n")
    assert [task.messages[0]["content"] for task in read_tasks(Path("c.TXT"))] == ["One", "{Two}"]


@pytest.mark.parametrize(
    "line",
    [
        "{",
        "[]",
        '{"prompt": ""}',
        '{"messages": [1]}',
        '{"prompt": "a", "expect": [null]}',
        '{"prompt": "a", "expected": "b"}',
    ],
)
def test_a_bad_line_is_named_before_any_request(toy, line):
    Path("tasks.jsonl").write_text(f"{LINES}\n{line}\n")
    with pytest.raises(FormatError, match="line 42 "):
        toy.measure(limit=1)
    assert toy.asked == []


@pytest.mark.parametrize(
    ("expect", "content", "met"),
    [
        (["4"], "It is **4**.", True),
        (["4"], "14, 0.4, 4.5, 4,000 or 4th", False),
        (["500"], "It is 1,500.", False),
        (["500"], "Take 1, 500 or none.", True),
        (["5"], "The pair is (1,5).", True),
        (["new  york", "USA"], "New\nYork, usa", True),
        (["new york", "USA"], "New York", False),
        (["cat"], "concatenate", False),
        (["C++"], "In c++.", True),
        (["東京"], "首都は東京です", True),
        (["cat"], "cat</think>dog", False),
        (["cat"], "<think>cat", False),
    ],
)
def test_a_right_answer_holds_whole_words_outside_the_reasoning(expect, content, met):
    assert Task([], tuple(expect)).is_met_by(content) is met


def test_no_bundled_task_is_met_by_repeating_it():
    tasks = read_tasks(BUNDLED)
    given_away = [task.expect for task in tasks if task.is_met_by(task.messages[0]["content"])]
    assert (len(tasks), given_away) == (60, [("mango",)])  # which is a choice among three


def test_a_few_tasks_through_a_real_llama_server(tmp_path):
    model = make_model(tmp_path / "m.gguf", stock("smollm2"), architecture="llama")
    as_text = ("--grammar", 'root ::= "Ottawa"')  # or the random model's bytes would be no UTF-8
    with llama_server(model, *as_text) as server, pytest.raises(RefusedError, match="does nothing"):
        measure(server.url, limit=3, max_tokens=8)
    patch(model, in_place=True, template=TemplateOptions(overlay=True))
    with llama_server(model, "--api-key", "sesame", *as_text) as server:
        found = measure(server.url, limit=3, max_tokens=8, api_key="sesame")
        with pytest.raises(StorageError, match="wants an API key"):
            measure(server.url, limit=3)
    assert (found.pairs, found.on.failed, found.off.failed) == (3, 0, 0)
    assert found.prompt_tokens > 50


def test_the_proof_does_not_bring_down_a_server_with_an_lfm25_model(tmp_path):
    model = patch(make_model(tmp_path / "m.gguf", stock()), in_place=True).output
    with llama_server(model, "--grammar", 'root ::= "Hm, well.</think>Ottawa"') as server:
        found = measure(server.url, limit=2, repeats=2)
    assert (found.pairs, found.on.correct) == (4, 0.5)


def test_with_few_tasks_the_interval_is_as_wide_as_students():
    above = list(np.random.default_rng(2).normal(size=8))
    found = ratio_of_sums(above, [1] * 8)
    students = 2 * 2.365 * np.std(above, ddof=1) / 8**0.5  # t for seven degrees of freedom
    assert 0.93 < (found.high - found.low) / students < 1.07


def test_each_repeat_has_a_seed_of_its_own(toy):
    toy.measure(limit=2, repeats=3)
    # A log from any release may hold half a pair, whose other half must get the same seed.
    assert {body["seed"] for body in toy.asked} == {1, 2, 3, 1001, 1002, 1003}


def test_a_log_has_version_1_and_a_later_one_is_refused(toy):
    toy.measure(limit=2, log="log")
    assert json.loads(Path("log").read_text().splitlines()[0])["version"] == 1
    Path("log").write_text(Path("log").read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(RefusedError, match="version 2"):
        toy.measure(limit=2, log="log")


def test_a_json_array_of_tasks_where_only_some_expect_an_answer(toy):
    Path("tasks.json").write_text(
        json.dumps([*TASKS[:2], {"prompt": "Say 2"}, {"prompt": "Say 3"}], indent=1)
    )
    toy.wrong = 2
    found = toy.measure(tasks="tasks.json")
    assert (found.tasks, found.on.correct, found.off.correct) == (4, 0.5, 1)


def test_a_password_in_the_address_is_never_shown(toy):
    toy.cost = 0
    ran = run(
        "measure",
        "--server",
        toy.url.replace("//", "//me:SECRET@"),
        "--tasks",
        "tasks.jsonl",
        code=1,
    )
    assert "SECRET" not in ran.out + ran.err


def test_a_dropped_connection_and_threads_that_cannot_start_are_named(toy, monkeypatch):
    with (
        serving(lambda _: (200, {"Content-Length": 99}, [b"{"])) as url,
        pytest.raises(StorageError, match="dropped"),
    ):
        measure(url, tasks="tasks.jsonl")
    real = threading.Thread.start

    def start(thread):
        if getattr(thread, "_target", None) and thread._target.__name__ == "work":
            raise RuntimeError("can't start new thread")
        real(thread)

    monkeypatch.setattr(threading.Thread, "start", start)
    with pytest.raises(StorageError, match="no more threads"):
        toy.measure(jobs=32)
