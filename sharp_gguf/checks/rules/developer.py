"""`developer`: the role that newer OpenAI clients send in place of `system`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.marks import ASKED, INSTRUCTED, LOOP, marked_chat, turns_in_words
from sharp_gguf.checks.rule import Alternatives, Probe, Rule, reads_tools
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import first_prompt_fault
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.overlay import mends
from sharp_gguf.overlay.stored import vendors_text

_AS_A_ROLE = re.compile(r"""(?i)['"<|>_]developer|developer['"|<>_:\\]""")
"""This finds the word in quotes or in a marker, and not in a sentence."""
_PLACES = [
    ("first", "developer, user"),
    ("second", "system, developer, user"),
    ("second", "developer, developer, user"),
    ("late", "user, answer, developer, user"),
    ("late", "developer, user, answer, developer, user"),
    ("late", "user, call, result, developer"),
]


def _judge(trial: Trial) -> Iterator[Probe]:
    """Yield chats with a developer message at the start, after a system message, and later."""
    knows_the_role = _AS_A_ROLE.search(vendors_text(trial.template.program.text))
    fault_in = first_prompt_fault if knows_the_role else _lost_or_named
    for place, turns in _PLACES:
        # If a system message fails there too, the place is at fault, which has a rule of its own.
        simpler = []
        if place != "first":
            simpler.append(marked_chat(turns.replace("developer", "system")))
        chat = marked_chat(turns)
        mend = mends.DEVELOPER(place)
        ways: Alternatives = [mend, (mends.DEVELOPER("first"), mend)]
        if reads_tools(trial):
            if turns.count("developer") == 1 and "call" not in turns:
                rests_on = [_with_tools(simple) for simple in (*simpler, ASKED)]
                name = turns_in_words(turns, with_tools=True)
                yield Probe(name, _with_tools(chat), ways, rests_on, fault_in)
            # The mend for requests without tools serves where the wider ones would do harm.
            ways = [*ways, mends.DEVELOPER(place, "unarmed")]
        yield Probe(turns_in_words(turns), chat, ways, simpler, fault_in)


def _with_tools(chat: Chat) -> Chat:
    return replace(chat, tools=LOOP.tools)


def _lost_or_named(trial: Trial, chat: Chat, prompt: str) -> PromptFault | None:
    """Find a lost text, or the role's name, which this model was not trained to read."""
    usual_count = trial.prompt(INSTRUCTED).lower().count("developer")
    if prompt.lower().count("developer") > usual_count:
        return PromptFault(
            "the model gets the role name `developer`, which the template never uses"
        )
    return first_prompt_fault(trial, chat, prompt)


RULE = Rule(
    id="developer",
    title="takes a developer message",
    symptom="a developer message {fails}",
    symptoms_of_loss={"Instruction": "instructions are dropped if a chat has a developer message"},
    severity="warning",
    fails_if="a `developer` message gets an error, is lost, or is printed under a role name that "
    "the template never mentions.",
    advice="Make the template treat the role `developer` as it treats `system`. Or have the "
    "client send a `system` message.",
    judge=_judge,
    mends=[mends.DEVELOPER],
)
