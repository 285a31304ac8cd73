"""`renders`: the simplest request works."""

import re
from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.findings import RAISES, PromptFault
from sharp_gguf.checks.marks import ASKED, LOOP
from sharp_gguf.checks.rule import Fault, Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.jinja.requirements import InputRequirements
from sharp_gguf.overlay import mends

_OTHER_JOBS = {
    "translation": re.compile(r"(?i)(source|target)_lang"),
    "speech": re.compile(r"(?i)\b(tts|asr)\b|speech|speaker|transcri|audio"),
}


def _judge(trial: Trial) -> Iterator[Probe | Fault]:
    """Yield the simplest requests, or a fault if the template needs what no client sends."""
    requirements = trial.requirements
    outcome = trial.render(ASKED)
    if requirements is None:
        problem = _why_no_prompt(trial, raises=outcome.text is None)
    elif requirements.variables:
        names = ", ".join(f"`{name}`" for name in requirements.variables)
        problem = (
            f"the template works only with a variable of its own, {names}: "
            "pass it in each request, or store it in the template with --default"
        )
    elif requirements.needs_system:
        problem = "the template works only if the request has a system message"
    else:
        yield from _probes(trial, requirements)
        return
    yield Fault(
        probe="one question",
        chat=ASKED,
        expected="a prompt with the user's message",
        actual=str(outcome),
        problem=PromptFault(problem),
        error=trial.error_in(outcome, ASKED),
    )


def _probes(trial: Trial, requirements: InputRequirements) -> Iterator[Probe]:
    """Yield the simplest requests, for a template that needs nothing unusual of a client."""
    ways = [mends.NO_LIST, mends.SYSTEM]
    # llama.cpp's trial of a call looks like another host's request, and gets that host's mends.
    if not trial.bare.prompt(LOOP):
        ways.append(mends.ARGUMENTS)
    yield Probe("one question", ASKED, ways)
    if requirements.tools is not None:  # this runtime passes a null where a request has none
        chat = replace(requirements, tools=None).fit(ASKED)
        yield Probe("a question without tools", chat, [mends.NO_LIST("empty")], is_fitted=False)


def _why_no_prompt(trial: Trial, *, raises: bool) -> str:
    """Say why nothing gets a user's message into the prompt."""
    program = trial.template.program
    if not program.text.strip():
        return "the template is empty"
    if "messages" not in program.reads:
        return "the template is not for chat: it never reads `messages`"
    # A chat template that also takes sound has a place for tools.
    if "tools" not in program.reads:
        for job, sign in _OTHER_JOBS.items():
            if sign.search(program.text):
                return f"the template is not for chat: it seems to be for {job}"
    return RAISES.text if raises else "the user's message is not in the prompt"


RULE = Rule(
    id="renders",
    title="renders a user's message",
    symptom="even a single question does not reach the model",
    severity="error",
    fails_if="a single user message gets an error or is missing from the prompt, or if "
    "`llama-server` would not start. A template also fails if it does not compile, "
    "never finishes or is not meant for chat, and no other rule is then run.",
    advice="Make the template print each message of `messages`, and test whether an optional "
    "variable such as `tools` is set before it is used.",
    judge=_judge,
    needs_a_prompt=False,
    spoils="chat",
    mends=[mends.NO_LIST, mends.SYSTEM, mends.ARGUMENTS],
)
