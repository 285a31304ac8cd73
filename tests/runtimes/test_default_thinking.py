"""llama.cpp passes `enable_thinking=false` to a template in which it finds no reasoning."""

import pytest

from sharp_gguf.jinja.chats import user
from tests.support.engines import imitated, real

BUILDS = ["llama.cpp 9222", "llama.cpp 11549"]
QUESTION = {"messages": [user()]}


def template(head="", turn="", tail=""):
    return (
        head + "{% for m in messages %}<|im_start|>{{ m.role }}\n" + turn + "{{ m.content }}"
        "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
        + tail
        + "{% endif %}"
    )


def switch(on, off=""):
    return f"{{{{ {on!r} if enable_thinking else {off!r} }}}}"


ORDER = switch("Think hard.\n")
TAGGED = "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
BESIDE_A_CALL = (
    "{% for c in m.tool_calls or [] %}" + TAGGED + "<call>{{ c.function | tojson }}</call>"
    "{% endfor %}"
)
THINKS_UNASKED = {
    "an order at the top": (template(head=ORDER), False),
    "either of two orders": (template(head=switch("/think\n", "/no_think\n")), False),
    "an opening tag": (template(tail=switch("<think>")), True),
    "an opening tag and a newline": (template(tail=switch("<think>\n")), False),
    "an empty pair": (template(tail=switch("", "<think></think>")), True),
    "an empty pair and a newline": (template(tail=switch("", "<think>\n\n</think>\n\n")), False),
    "either of two tags": (template(tail=switch("<think>", "</think>")), False),
    "a closing tag": (template(tail=switch("<think>\n", "<think></think>")), True),
    "an order and an empty pair": (
        template(head=switch("/think\n", "/no_think\n"), tail=switch("", "<think>\n</think>\n")),
        True,
    ),
    "past reasoning in tags": (template(head=ORDER, turn=TAGGED), True),
    "past reasoning without tags": (template(head=ORDER, turn="{{ m.reasoning_content }}"), False),
    "past reasoning beside a call": (template(head=ORDER, turn=BESIDE_A_CALL), True),
    "past reasoning if there are tools": (
        template(head=ORDER, turn="{% if tools %}" + TAGGED + "{% endif %}" + BESIDE_A_CALL),
        False,
    ),
    "early Qwen's source": (template(head=ORDER + "{# content.split('</think>') #}"), True),
    "Granite's source": (
        template(
            head=ORDER
            + "{# Write your thoughts between <think></think> and write your response between "
            "<response></response> #}"
        ),
        True,
    ),
}


def assert_default(render, thinks):
    prompts = {
        value: render(QUESTION | {"chat_template_kwargs": {"enable_thinking": value}})
        for value in (True, False)
    }
    assert render(QUESTION) == prompts[thinks] != prompts[not thinks]


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("name", THINKS_UNASKED)
def test_the_imitation_thinks_only_where_it_finds_reasoning(name, build):
    text, thinks = THINKS_UNASKED[name]
    assert_default(imitated(build, text), thinks)


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("name", THINKS_UNASKED)
def test_so_does_the_real_server(name, build):
    text, thinks = THINKS_UNASKED[name]
    with real(build, text) as render:
        assert_default(render, thinks)


@pytest.mark.parametrize(("build", "thinks"), [(BUILDS[0], False), (BUILDS[1], True)])
def test_only_the_newer_build_knows_nemotron_by_its_source(build, thinks):
    text = template(head=ORDER + "{# <SPECIAL_10> <SPECIAL_11> <SPECIAL_12> <TOOL_RESPONSE> #}")
    assert_default(imitated(build, text), thinks)
    with real(build, text) as render:
        assert_default(render, thinks)
