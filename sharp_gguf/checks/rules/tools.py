"""`tools`: the model is told of its tools."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.findings import RAISES, Effect, PromptFault
from sharp_gguf.checks.marks import ASKED
from sharp_gguf.checks.rule import Fault, Rule, need_tools
from sharp_gguf.checks.template import Trial
from sharp_gguf.jinja.chats import WEATHER_TOOL, Message

_NO_PARAMETERS: Message = {
    "type": "function",
    "function": {
        "name": "wall_clock",
        "description": "The time of day",
        "parameters": {"type": "object", "properties": {}, "required": []},
    },
}
_FORECAST: Message = WEATHER_TOOL | {"function": WEATHER_TOOL["function"] | {"name": "sky_report"}}
"""No template's own prose holds this tool's name, as it might hold "weather"."""


def _judge(trial: Trial) -> Iterator[Fault]:
    need_tools(trial)
    for probe, tools in (("one tool", [_FORECAST]), ("two tools", [_FORECAST, _NO_PARAMETERS])):
        chat = trial.fit(replace(ASKED, tools=tools))
        outcome = trial.render(chat)
        names = [tool["function"]["name"] for tool in tools]
        fault = Fault(
            probe=probe,
            chat=chat,
            expected=f"a prompt with {', '.join(names)}",
            actual=str(outcome),
            problem=RAISES,
        )
        if outcome.text is None:
            yield fault._replace(error=trial.error_in(outcome, chat))
        elif not all(name in outcome.text for name in names):
            problem = PromptFault("the name of a tool never reaches the model", Effect.LOSES)
            yield fault._replace(problem=problem, severity="warning")


RULE = Rule(
    id="tools",
    title="tells the model of its tools",
    symptom="a request with tools {fails}",
    severity="error",
    fails_if="the template reads `tools`, and a valid list of tools gets an error. If a tool's "
    "name is only missing from the prompt, that is a warning.",
    advice="Make the template print every entry of `tools`, for example with `tool | tojson`.",
    judge=_judge,
)
