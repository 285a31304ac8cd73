"""What the library finds reaches the user's screen."""

import json

from scripts.sample_model import make_model
from tests.support.files import small_model
from tests.support.program import run
from tests.support.programs import llama_server

TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"


def test_a_diff_as_json(here):
    (here / "a.jinja").write_text("{{ a }}")
    (here / "b.jinja").write_text("{{ b }}")
    report = json.loads(run("inspect", "a.jinja", "--diff", "b.jinja", "--json").out)
    assert report["identical"] is False
    assert report["diff"].splitlines()[-2:] == ["-{{ a }}", "+{{ b }}"]


def test_a_warning_that_two_models_share_is_printed_once(here):
    for name in ("a.gguf", "b.gguf"):
        small_model(here / name)
    ran = run("patch", "a.gguf", "b.gguf", "--in-place", "--pin", "mood=1")
    assert ran.err.count("`mood`") == 1


def test_two_models_in_the_home_folder_are_both_patched(home):
    models = [small_model(home / name) for name in ("a.gguf", "b.gguf")]
    originals = [model.read_bytes() for model in models]
    run("patch", "~/a.gguf", "~/b.gguf", "--in-place")
    assert all(model.read_bytes() not in originals for model in models)


def test_a_server_that_holds_the_template_but_renders_it_otherwise_is_reported(here):
    model = make_model(here / "m.gguf", "{{ greeting }}" + TURNS, architecture="llama")
    with llama_server(model, "--chat-template-kwargs", '{"greeting": "Hi"}') as server:
        ran = run("check", model, "--server", server.url, "--runtime", "llama.cpp", code=1)
    assert "(server-rendering" in ran.out
