"""`string-arguments`: a direct caller of transformers may leave arguments as JSON text."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.marks import LOOP
from sharp_gguf.checks.rule import DoesNotApply, Fault, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import survives
from sharp_gguf.jinja.chats import with_text_arguments
from sharp_gguf.runtimes.runtime import Runtime

AS_TEXT = replace(LOOP, messages=list(map(with_text_arguments, LOOP.messages)))
"""This tool loop has its arguments as JSON text, as the OpenAI API carries them."""


def _judge(trial: Trial) -> Iterator[Fault]:
    """Yield a fault if a call is printed differently when its arguments are JSON text."""
    if not survives(trial, LOOP):
        raise DoesNotApply("a simpler request fails already")
    expected = trial.prompt(LOOP)
    actual = trial.prompt(AS_TEXT)
    if not actual:  # the template raised an error, which tells the caller and garbles nothing
        return
    if _normalised(actual) != _normalised(expected):
        yield Fault(
            probe="arguments as JSON text",
            chat=trial.fit(AS_TEXT),
            expected=expected,
            actual=actual,
            problem=PromptFault("the call is printed in another form than with decoded arguments"),
        )


def _normalised(prompt: str) -> str:
    """Remove the differences in quotes and spaces between one way to spell JSON and another."""
    return "".join(prompt.replace("'", '"').split())


def _can_occur_in(runtime: Runtime) -> bool:
    """Tell whether a runtime is known to hand arguments to the template as JSON text.

    The stand-in for hosts that we do not imitate is left out, since nothing is known of that.
    """
    return not runtime.decodes_arguments and not runtime.is_stand_in


RULE = Rule(
    id="string-arguments",
    title="does not garble arguments that are JSON text",
    symptom="a call whose arguments are JSON text reaches the model garbled",
    severity="warning",
    fails_if="a call whose arguments are JSON text renders, but not as it does with decoded "
    "arguments. Servers decode them first. A template that raises instead gets a note.",
    advice="Make the template print arguments that are already a string as they are. Or decode "
    "them with `json.loads` before you call `apply_chat_template`.",
    judge=_judge,
    spoils="nothing",  # the caller can decode them, so the model stays fit for agents
    is_met_by=_can_occur_in,
)
