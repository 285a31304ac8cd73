"""`developer`: the role that newer OpenAI clients send in place of `system`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.marks import ASKED, INSTRUCTED, LOOP, marked_chat
from sharp_gguf.checks.rule import Alternatives, Probe, Rule, reads_tools
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import lost_in
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.overlay import mends
from sharp_gguf.overlay.stored import vendors_text

_AS_A_ROLE = re.compile(r"""(?i)['"<|>_]developer|developer['"|<>_:\\]""")
_PLACES = [
    ("first", "developer, user"),
    ("second", "system, developer, user"),
    ("second", "developer, developer, user"),
    ("late", "user, answer, developer, user"),
    ("late", "developer, user, answer, developer, user"),
    ("late", "user, call, result, developer"),
]


def _judge(trial: Trial) -> Iterator[Probe]:
    knows_the_role = _AS_A_ROLE.search(vendors_text(trial.template.program.text))

    def problem_in(tried: Trial, plain: Chat, prompt: str) -> PromptFault | None:
        usual = tried.prompt(INSTRUCTED).lower().count("developer")
        if not knows_the_role and prompt.lower().count("developer") > usual:
            return PromptFault("it is printed under a role name that the template never mentions")
        return lost_in(tried, plain, prompt)

    for place, turns in _PLACES:
        # If a system message fails there too, the place is at fault, which has a rule of its own.
        given = [] if place == "first" else [marked_chat(turns.replace("developer", "system"))]
        ways: Alternatives = [
            mends.DEVELOPER(place),
            (mends.DEVELOPER("first"), mends.DEVELOPER(place)),
        ]
        if reads_tools(trial) and turns.count("developer") == 1 and "call" not in turns:
            armed = [
                replace(plain, tools=LOOP.tools) for plain in (marked_chat(turns), *given, ASKED)
            ]
            yield Probe(f"{turns}, with tools", armed[0], ways, armed[1:], problem_in)
        narrower = [mends.DEVELOPER(place, "unarmed")] if reads_tools(trial) else []
        yield Probe(turns, marked_chat(turns), [*ways, *narrower], given, problem_in)


RULE = Rule(
    id="developer",
    title="takes a developer message",
    symptom="a developer message {fails}",
    severity="warning",
    fails_if="a `developer` message raises, is lost, or is printed under a role name that the "
    "template never mentions.",
    advice="Send it as `system`.",
    judge=_judge,
    mends=[mends.DEVELOPER],
)
