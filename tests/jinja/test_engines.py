"""Where the imitations of the engines differ from each other, in one sandbox."""

import pytest

from sharp_gguf.jinja.chats import user
from sharp_gguf.jinja.constructs import Syntax
from sharp_gguf.jinja.sandbox import Program
from sharp_gguf.runtimes.known import RUNTIMES, reference
from tests.support.engines import as_llama_server
from tests.support.programs import BUILDS

OLDER, NEWER = (runtime.engine for runtime in RUNTIMES if runtime.name == "llama.cpp")


PROMPTS = {
    "{{ (0 - 7) % 3 }}": ["2", "-1", "-1"],
    "{% set n = namespace({'a': 1}) %}{{ n.a }}": ["1", None, "1"],
    "{% for a in [0] %}{{ loop.depth }}{% endfor %}.": ["1.", ".", "."],
}
"""What Jinja2 and the two builds of llama.cpp make of each text. None stands for an error."""


@pytest.mark.parametrize("text", PROMPTS)
def test_one_engines_prompt_is_never_given_for_another(text):
    program = Program(text)
    engines = (reference().engine, OLDER, NEWER)
    assert [program.render({}, engine=engine).text for engine in engines] == PROMPTS[text]


@pytest.mark.parametrize(("column", "build"), list(enumerate(BUILDS, 1)))
def test_the_real_builds_give_those_prompts(column, build):
    branches = (
        f"{{% if pick == {pick} %}}{text}{{% endif %}}" for pick, text in enumerate(PROMPTS)
    )
    with as_llama_server("".join(branches), build) as render:
        prompts = [
            render({"messages": [user()], "chat_template_kwargs": {"pick": pick}})
            for pick in range(len(PROMPTS))
        ]
    assert prompts == [row[column] for row in PROMPTS.values()]


@pytest.mark.parametrize(
    ("text", "mapping", "is_hidden"),
    [
        ("{{ m.items() | list }}", {"items": 1}, True),
        ("{{ m.items() | list }}", {"a": 1}, False),
        ("{{ m.keys() | list }}", {"items": 1}, False),
    ],
)
def test_only_a_key_named_items_hides_that_method(text, mapping, is_hidden):
    assert (Syntax.HIDDEN_ITEMS in Program(text).render({"m": mapping}).met) == is_hidden
