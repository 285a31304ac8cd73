"""`reasoning-field`: clients give past reasoning under three names."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.marks import ASKED, HISTORY, changed, marked_chat, thinking_in
from sharp_gguf.checks.rule import Probe, Rule
from sharp_gguf.checks.rules import call_text
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import loss_of, replayed_field, replayed_fields
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.parts import REASONING_FIELDS
from sharp_gguf.overlay import mends


def _judge(trial: Trial) -> Iterator[Probe]:
    """Yield chats with reasoning in each field, and with reasoning beside text and a call."""
    rounds = marked_chat("user, call, result, call, result")
    fields_printed = replayed_fields(trial.bare)
    ways = []
    if fields_printed and not _would_start_thinking(trial, fields_printed):
        ways += [mends.REASONING(fields_printed[0], reach) for reach in ("any", "running")]
    ways.append(mends.FLATTEN("assistant"))  # llama.cpp makes a part of it, which may raise

    def past(field: str) -> Chat:
        return changed(HISTORY, 1, **{field: "Thought-one"})

    def fault_in(tried: Trial, chat: Chat, prompt: str) -> PromptFault | None:
        is_kept = any("Thought-one" in tried.bare.prompt(past(name)) for name in fields_printed)
        if is_kept and "Thought-one" not in prompt:
            return loss_of(chat, ("Thought-one",))
        return None

    for field in REASONING_FIELDS:
        yield Probe(
            f"an earlier answer's reasoning in `{field}`", past(field), ways, [rounds], fault_in
        )
        yield Probe(f"a tool call's reasoning in `{field}`", thinking_in(field), ways, [rounds])
    field = replayed_field(trial) or trial.runtime.reasoning_fields[0]
    for name, stage, turns in call_text.loops():
        ways = call_text.ways_for(turns, stage, "reasoned")
        simpler = [marked_chat(turns), thinking_in(field)]
        yield Probe(f"reasoning and text beside {name}", thinking_in(field, turns), ways, simpler)


def _would_start_thinking(trial: Trial, fields_printed: Sequence[str]) -> bool:
    """Tell whether printing the runtime's own field of reasoning would switch thinking on.

    llama.cpp passes `enable_thinking=true` only if it finds that its field is printed.
    """
    runtime = trial.runtime
    if "enable_thinking" not in runtime.supplied_kwargs or runtime.parser_for is None:
        return False
    if not runtime.parser_for(trial.template.program.text).is_derived:
        return False
    if runtime.reasoning_fields[0] in fields_printed:
        return False
    thinking = replace(ASKED, kwargs={"enable_thinking": True})
    not_thinking = replace(ASKED, kwargs={"enable_thinking": False})
    return trial.bare.prompt(thinking) != trial.bare.prompt(not_thinking)


RULE = Rule(
    id="reasoning-field",
    title="keeps a tool loop's reasoning, whichever field it comes in",
    symptom="reasoning that an agent sends back {fails}",
    symptoms_of_loss={
        "Thought": "reasoning that an agent sends back is dropped",
        "Remark": "text beside a tool call is dropped if the call has reasoning",
    },
    severity="warning",
    fails_if="the reasoning of an unfinished tool loop is printed from one of "
    "`reasoning_content`, `reasoning` and `thinking`, but not from another. It also "
    "fails if reasoning together with text gets an error, or one of the two is lost.",
    advice="Make the template read `reasoning_content`, `reasoning` and `thinking` alike. Or "
    "have the client send reasoning in the field that the template reads.",
    judge=_judge,
    mends=[mends.REASONING, mends.FLATTEN, mends.CALL_TEXT],
)
