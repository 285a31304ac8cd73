"""`@huggingface/jinja` and minijinja render the same bytes as transformers."""

import random

import minijinja
import pytest

from sharp_gguf import TemplateOptions, export, patch
from sharp_gguf.checks.conversations import COMMON, ODD
from sharp_gguf.families.lfm25.probes import sharp_probes
from sharp_gguf.families.lfm25.profiles import PROFILES
from sharp_gguf.jinja.baking import Baked, bake
from sharp_gguf.jinja.chats import chat, user
from tests.support.engines import in_javascript, in_minijinja, in_older_javascript, in_transformers
from tests.support.files import small_model, stored_template
from tests.support.generated import AWKWARD_TEXT, EVERY_JSON_TYPE, SHOWS_EVERY_TYPE, conversation
from tests.support.stock import stock

each_engine = pytest.mark.parametrize(
    ("engine", "portable"),
    [(in_javascript, False), (in_older_javascript, False), (in_minijinja, True)],
)


def both_forms(folder, **options):
    """The embedded form as a runtime finds it, padding included, and the exported one."""
    wanted = TemplateOptions(**options)
    model = patch(small_model(folder / "in.gguf"), folder / "out.gguf", template=wanted).output
    return stored_template(model).decode(), export(template=wanted).text


@each_engine
@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.sampled(every=3)
def test_every_profile_in_both_forms(tmp_path, engine, portable, profile):
    rng = random.Random(5)
    chats = [*COMMON.values(), *ODD.values(), *(conversation(rng, odd=False) for _ in range(60))]
    chats += [one.chat for row in sharp_probes(PROFILES[profile]).values() for one in row.values()]
    contexts = [one.context() for one in chats]
    reference = export(template=TemplateOptions(profile=profile)).text
    expected = [in_transformers(reference, context) for context in contexts]
    for text in both_forms(tmp_path, profile=profile, portable=portable):
        assert [in_transformers(text, context) for context in contexts] == expected
        assert engine(text, contexts) == expected


@each_engine
def test_a_users_wording_and_baked_kwargs_stay_text(tmp_path, engine, portable):
    options = {"terse_prompt": AWKWARD_TEXT, "pins": {"bos_token": AWKWARD_TEXT}}
    start = f"{AWKWARD_TEXT}<|im_start|>system\n{AWKWARD_TEXT}<|im_end|>\n<|im_start|>user"
    context = chat(user()).context()
    for text in both_forms(tmp_path, portable=portable, **options):
        assert in_transformers(text, context).startswith(start)
        assert engine(text, [context])[0].startswith(start)


@pytest.mark.parametrize("engine", [in_javascript, in_minijinja])
@pytest.mark.parametrize("strength", ["defaults", "pins"])
def test_a_baked_value_of_any_type_is_as_if_passed(engine, strength):
    context = chat(user()).context()
    expected = in_transformers(SHOWS_EVERY_TYPE, context | EVERY_JSON_TYPE)
    baked = bake(SHOWS_EVERY_TYPE, Baked(**{strength: EVERY_JSON_TYPE}))
    assert engine(baked, [context]) == [expected]


def test_stock_fails_on_a_null_argument_in_javascript():
    with pytest.raises(AssertionError, match="NullValue"):
        in_javascript(stock(), [COMMON["scalar arguments"].context()])


def test_minijinja_needs_portable():
    with pytest.raises(minijinja.TemplateError, match="generation"):
        in_minijinja(export().text, [chat(user()).context()])
