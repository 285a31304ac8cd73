"""A finding says in plain words which text is lost, and how to mend the template."""

import re

import pytest

from sharp_gguf.checks.marks import LOOP, marked_chat, turns_in_words
from sharp_gguf.checks.rules import RULES, late_system, tool_loop
from sharp_gguf.checks.template import TemplateCache
from sharp_gguf.checks.wholeness import first_prompt_fault
from sharp_gguf.overlay import mends

PRIVATE_WORDS = re.compile(r"(?i)\b(whole|slot|guard|imitation|beneath|baked?|label|edition)s?\b")
PRINTS_ALL = "{% for m in messages %}{{ m.content }} {{ m.tool_calls }}{% endfor %}"


def trial_of(text):
    return TemplateCache().load(text).trial()


@pytest.mark.parametrize(
    ("dropped", "sentence"),
    [
        (["Instruction-one"], "the text of a system message never reaches the model"),
        (["Question-one", "Question-two"], "the text of a user message never reaches the model"),
        (["Remark-one"], "the text beside a tool call never reaches the model"),
        (["Argument-one"], "an argument of a tool call never reaches the model"),
        (
            ["Result-one", "Answer-one"],
            "the text of a tool result and the text of an earlier answer never reach the model",
        ),
    ],
)
def test_a_lost_text_is_named_by_what_it_is(dropped, sentence):
    trial = trial_of(PRINTS_ALL)
    chat = marked_chat("system, user, call with text, result, answer, user")
    prompt = re.sub("|".join(dropped), "", trial.prompt(chat))
    assert first_prompt_fault(trial, chat, prompt).text == sentence


def test_a_moved_text_is_named_by_what_it_is():
    fault = first_prompt_fault(
        trial_of(PRINTS_ALL), marked_chat("user, answer"), "Answer-one Question-one"
    )
    assert (
        fault.text == "the text of an earlier answer is moved ahead of the text of a user message"
    )
    assert fault.moved == ("Answer-one", "Question-one")


@pytest.mark.parametrize(
    ("at_a_late_system", "symptom"),
    [
        ("", "a system message is dropped if one comes in mid-chat"),
        ("{{ raise_exception('No.') }}", "a system message in mid-chat gets an HTTP error"),
    ],
)
def test_the_symptom_tells_a_loss_from_an_error(at_a_late_system, symptom):
    text = (
        "{% for m in messages %}{% if m.role == 'system' and not loop.first %}"
        + at_a_late_system
        + "{% else %}{{ m.content }} {{ m.tool_calls }}{% endif %}{% endfor %}"
    )
    assert late_system.RULE.run(trial_of(text)).symptom == symptom


@pytest.mark.parametrize(
    ("turns", "name"),
    [
        ("answer, user", "a chat of an answer and a user message"),
        ("system, system, user", "a chat of two system messages and a user message"),
        ("call with reasoning, result", "a chat of a tool call with reasoning and a tool result"),
    ],
)
def test_a_test_chat_is_named_in_plain_words(turns, name):
    assert turns_in_words(turns) == name


def test_no_rule_uses_a_private_word_or_advises_another_template():
    assert len(RULES) == 34
    for rule in RULES:
        sentences = [rule.title, rule.symptom, rule.fails_if, *rule.symptoms_of_loss.values()]
        assert not PRIVATE_WORDS.search(" ".join([*sentences, rule.advice])), rule.id
        assert "--template" not in rule.advice, rule.id


def test_two_texts_of_one_kind_that_change_places_are_told_apart():
    prompt = "Question-two Question-one Answer-one"
    fault = first_prompt_fault(trial_of(PRINTS_ALL), marked_chat("user, user, answer"), prompt)
    assert fault.text == "the text of a user message is moved ahead of one that came before it"


def test_a_call_that_a_mend_has_put_in_words_is_still_reported():
    template = TemplateCache().load(
        "{{ tools }}{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
    )
    trial = template.trial(mends=[mends.CALLS("words")])
    fault = tool_loop._unparsable_call(trial, LOOP, trial.prompt(LOOP))
    assert fault.text == "the template has no format for an earlier tool call"
