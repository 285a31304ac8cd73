import json
from pathlib import Path

import pytest
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from sharp_gguf import FormatError, TemplateError, TemplateOptions, UsageError, patch, render
from sharp_gguf.jinja.chats import assistant, call, text_part, user
from tests.support.files import ARRAY, STRING, lfm, model_folder, small_model
from tests.support.stock import stock, stock_path

CASES = Path(__file__).parents[1] / "cases"
HI = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>"


@pytest.fixture
def patched(model):
    return patch(model, "out.gguf", template=TemplateOptions(terse_prompt="Short.")).output


def test_a_bare_list_renders_with_the_models_own_bos(here):
    model = lfm().having({"tokenizer.ggml.tokens": (ARRAY, (STRING, [b"<s>"]))}).write(here / "m")
    assert render(model, [user()]).text == f"<s>{HI}"


def test_kwargs_come_from_the_request_and_then_from_the_caller(patched):
    request = {"messages": [user()], "chat_template_kwargs": {"terse": False}}
    assert render(patched, request).text == f"<|startoftext|>{HI}"
    assert "Short." in render(patched, request, {"terse": True}).text


def test_json_string_arguments_are_decoded(patched):
    request = {"messages": [user(), assistant(None, call("f", '{"a": [1]}'), call("g", ""))]}
    assert "[f(a=[1]), g()]" in render(patched, request | {"tools": ["f"]}).text
    assert request["messages"][1]["tool_calls"][0]["function"]["arguments"] == '{"a": [1]}'


def test_a_top_level_terse_is_warned_of(patched):
    prompt = render(patched, {"messages": [user()], "terse": False})
    assert "Short." in prompt.text
    assert "`terse` never reaches the template" in prompt.warnings[0]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"prompt": "Hi"}, "neither a list of messages"),
        (["Hi"], "message 1 .* `role`"),
        ({"messages": [], "tools": {}}, "`tools` .* a list"),
    ],
)
def test_a_malformed_request(model, body, cause):
    with pytest.raises(FormatError, match=cause):
        render(model, body)


def test_a_templates_own_error_is_passed_on(here):
    with pytest.raises(TemplateError, match="rejects this request: No users"):
        render(small_model(here / "m", b"{{ raise_exception('No users') }}"), [user()])


def test_an_empty_prompt_is_warned_of(here):
    (here / "empty.jinja").touch()
    prompt = render("empty.jinja", [user()])
    assert (prompt.text, prompt.warnings) == (
        "",
        ("the template renders nothing for this request",),
    )


def case(name):
    return json.loads((CASES / f"{name}.json").read_bytes())


@pytest.mark.parametrize("name", ["think", "qwen3", "llama3_1", "gemma3"])
@pytest.mark.parametrize(
    "content", ["The longest is the", "The ", [text_part("a"), text_part("b")]]
)
def test_a_final_message_is_continued_as_in_transformers(name, content):
    request = case("continue-final")
    request["messages"][-1]["content"] = content
    try:
        ((expected,), _) = render_jinja_template(
            [request["messages"]], chat_template=stock(name), continue_final_message=True
        )
    except ValueError:
        with pytest.raises(TemplateError, match="cannot be continued"):
            render(stock_path(name), request)
    else:
        assert render(stock_path(name), request).text == expected


def test_a_thinking_part_is_left_out(patched):
    assert "assistant\n42<|im_end|>" in render(patched, case("thinking-parts")).text


def test_a_top_level_field_is_passed_on_or_warned_of():
    prompt = render(stock_path("gptoss"), case("top-level-effort") | {"model_identity": "Bob"})
    assert "Reasoning: low" in prompt.text
    assert "Bob" not in prompt.text
    assert "`model_identity` never reaches" in prompt.warnings[0]


@pytest.mark.parametrize("name", ["anthropic-body", "responses-body"])
def test_the_other_two_formats_are_converted_and_geminis_is_refused(model, name):
    assert "<|im_start|>user" in render(model, case(name)).text
    with pytest.raises(FormatError, match="Gemini format"):
        render(model, {"contents": []})


def test_reasoning_is_copied_as_transformers_copies_it_and_an_unread_kwarg_is_named(here):
    request = case("reasoning-field-name")
    folder = model_folder(here, {"chat_template.jinja": stock("qwen3_6")}, {"model_type": "qwen3"})
    made = render(folder, request, {"tersse": False})
    theirs = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        request["messages"], request["tools"], tokenize=False, add_generation_prompt=True
    )
    assert made.text == theirs
    assert "the template never reads `tersse`" in made.warnings


def test_options_of_the_wrong_type_are_refused():
    with pytest.raises(UsageError, match="the text itself"):
        TemplateOptions(system=Path("system.txt"))


def test_arguments_that_are_not_json_are_passed_on_with_a_warning():
    prompt = render(stock_path("qwen3"), [user(), assistant("", call("f", "{oops")), user()])
    assert '"arguments": {oops}' in prompt.text
    assert "the arguments in message 2 are not JSON" in prompt.warnings[0]
