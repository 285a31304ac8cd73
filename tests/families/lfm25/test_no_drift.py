"""With terseness off, Sharp renders what each profile's stock template renders."""

import hashlib
import random

import pytest
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

from sharp_gguf.checks.conversations import COMMON, ODD
from sharp_gguf.families.lfm25.probes import unchanged_in
from sharp_gguf.families.lfm25.profiles import STOCK_BY_SHA256
from sharp_gguf.jinja.chats import WEATHER_TOOL, assistant, call, chat, say, user
from tests.support.engines import in_transformers, sharp
from tests.support.generated import conversation
from tests.support.stock import PROFILES, stock

each_profile = pytest.mark.parametrize("profile", PROFILES)

# Written out, so that a conversation cannot drop out of the product and the tests at once.
COMMON_NAMES = [
    "one question",
    "system text",
    "empty system text",
    "later system text",
    "several turns",
    "other scripts",
    "no generation prompt",
    "text parts",
    "unknown part",
    "tools",
    "tools and system text",
    "no tools in the list",
    "a call with text",
    "a tool loop",
    "two calls",
    "string arguments",
    "scalar arguments",
    "nested arguments",
    "past reasoning",
    "past inline reasoning",
    "inline reasoning in a loop",
    "reasoning in a loop",
    "preserved reasoning",
    "other reasoning fields",
    "continuation tag",
]
ODD_NAMES = [
    "no messages",
    "null content",
    "mapping content",
    "strings among parts",
    "no calls in the list",
    "an unwrapped call",
    "empty string arguments",
]
COMPARED = {
    "think": COMMON_NAMES + ODD_NAMES,
    "standard": COMMON_NAMES + ODD_NAMES,
    "early": COMMON_NAMES,
    "vision": COMMON_NAMES + ODD_NAMES,
}


def test_check_compares_each_profile_with_its_stock_in_these_conversations():
    assert {profile: list(unchanged_in(profile)) for profile in PROFILES} == COMPARED


@each_profile
def test_the_reference_is_the_template_that_the_product_knows(profile):
    assert STOCK_BY_SHA256[hashlib.sha256(stock(profile).encode()).hexdigest()].name == profile


@pytest.mark.parametrize(
    ("profile", "name"), [(profile, name) for profile in PROFILES for name in COMPARED[profile]]
)
def test_named_conversations(profile, name):
    context = (COMMON | ODD)[name].context(terse=False)
    assert in_transformers(sharp(profile), context) == in_transformers(stock(profile), context)


@each_profile
def test_generated_conversations(profile):
    rng, compared = random.Random(1), 0
    for _ in range(600):
        context = conversation(rng, odd=profile != "early").context(terse=False)
        try:
            expected = in_transformers(stock(profile), context)
        except (TemplateError, TypeError):
            continue
        # The stock template loses arguments that are no object, and Sharp prints them.
        assert in_transformers(sharp(profile), context).replace("g(5)", "g()") == expected, context
        compared += 1
    assert compared > 400


@pytest.mark.parametrize("name", ODD_NAMES)
def test_early_takes_the_odd_input_that_its_stock_mishandles(name):
    context = ODD[name].context(terse=False)
    assert in_transformers(sharp("early"), context) == in_transformers(stock("vision"), context)


def as_transformers_does(text, sent, **options):
    return render_jinja_template(
        [sent.messages], tools=sent.tools, chat_template=text, terse=False, **options
    )


@each_profile
def test_assistant_mask(profile):
    for sent in (COMMON[name] for name in COMMON_NAMES):
        ours, theirs = (
            as_transformers_does(text, sent, return_assistant_tokens_mask=True)
            for text in (sharp(profile), stock(profile))
        )
        assert ours == theirs
        assert len(ours[1][0]) == sum(message["role"] == "assistant" for message in sent.messages)


@each_profile
@pytest.mark.parametrize(
    "last",
    [assistant("So far "), assistant("So", call()), assistant("So", reasoning_content="Hm.")],
)
def test_continue_final_message(profile, last):
    ours, theirs = (
        as_transformers_does(text, chat(user(), last), continue_final_message=True)[0][0]
        for text in (sharp(profile), stock(profile))
    )
    assert ours == theirs
    assert not ours.endswith("<|im_end|>\n")


@each_profile
@pytest.mark.parametrize(
    ("arguments", "printed"), [("Oslo", "f('Oslo')"), (["a", 1], "f(['a', 1])")]
)
def test_arguments_that_are_no_object_are_printed(profile, arguments, printed):
    context = chat(user(), assistant("", call("f", arguments))).context()
    assert f"[{printed}]" in in_transformers(sharp(profile), context)


@each_profile
@pytest.mark.parametrize("arguments", ['{"city": "Oslo"}', ' {"cut'])
def test_arguments_as_a_json_string_are_an_error(profile, arguments):
    context = chat(user(), assistant("", call("f", arguments)), tools=[WEATHER_TOOL]).context()
    for text in (stock(profile), sharp(profile)):
        with pytest.raises(TemplateError, match=r"json\.loads" if text != stock(profile) else None):
            in_transformers(text, context)


@each_profile
@pytest.mark.parametrize("key", ["preserve_thinking", "keep_past_thinking"])
def test_both_names_keep_every_turns_reasoning(profile, key):
    past = chat(user(), assistant("a", reasoning="Hm."), say("user", "b"), assistant("c"))
    assert "Hm." not in in_transformers(sharp(profile), past.context())
    assert "<think>Hm.</think>a" in in_transformers(sharp(profile), past.context(**{key: True}))
