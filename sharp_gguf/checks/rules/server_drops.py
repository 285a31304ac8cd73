"""`server-drops`: a server that knows a template by its source may keep some text from it."""

from collections.abc import Iterator

from sharp_gguf.checks.findings import Effect, PromptFault
from sharp_gguf.checks.marks import marked_chat
from sharp_gguf.checks.rule import Fault, Rule, need_tools
from sharp_gguf.checks.template import Trial

_TURNS = {
    "a call": "user, call with text, result",
    "a call that has reasoning": "user, call with text and reasoning, result",
}


def _judge(trial: Trial) -> Iterator[Fault]:
    need_tools(trial)
    for name, turns in _TURNS.items():
        chat = marked_chat(turns)
        if trial.arriving(chat) is not chat:
            yield Fault(
                probe=f"text beside {name}",
                chat=chat,
                expected="a prompt with every text",
                actual=str(trial.outcome(chat)),
                problem=PromptFault(f"{trial.runtime.program} drops the text", Effect.LOSES),
            )
            return


RULE = Rule(
    id="server-drops",
    title="gets all of a request's text from the server",
    symptom="the server drops {probe}, so the template never sees it",
    severity="warning",
    fails_if="the server takes text out of a request for this kind of template. llama.cpp does so "
    "with the text beside a call: for GPT-OSS if the call has reasoning, and for early Gemma 4 "
    "templates always.",
    advice="The server is at fault, so no change to the template cures this. Have the client "
    "send that text as an assistant's message of its own.",
    judge=_judge,
    blame="server",
)
