"""`role-order`: agents and trimmed chats do not take turns as a person does."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import marked_chat, turns_in_words
from sharp_gguf.checks.rule import Alternatives, Probe, Rule, need_history, reads_tools
from sharp_gguf.checks.rules.tool_loop import ALTERNATING
from sharp_gguf.checks.template import Trial
from sharp_gguf.overlay import mends


def _filling(*place: str) -> Alternatives:
    """Return the ways to put a made-up turn at a place: an empty one, or else a space."""
    return [mends.FILL(*place), (mends.FILL(*place), mends.FILL("space"))]


def _shapes() -> dict[str, Alternatives]:
    """Return each unusual order of turns, with the mends that are particular to it."""
    joining = mends.JOIN("assistant", "assistant")
    calling = mends.JOIN("assistant", "call")
    shapes: dict[str, Alternatives] = {
        "user, answer, answer, user": [joining, *_filling("assistant", "assistant")],
        "user, answer, call, result": [calling, *_filling("assistant", "call")],
        "user, answer, call, result, user": [],
        "user, answer, call, result, answer, user": [],
        "user, call, result, answer, call, result": [],
        "user, call, user, result": [mends.DEFER("before")],  # as llama.cpp converts Anthropic's
        "system": [*_filling("no-user"), mends.SYSTEM("alone")],
    }
    # What is left once a chat has outgrown the context.
    for opening, lead in (("start", ""), ("system", "system, ")):
        results = mends.RESULTS(opening)
        shapes |= {
            f"{lead}answer, user": _filling(opening, "assistant"),
            f"{lead}call, result, user": _filling(opening, "call"),
            f"{lead}call, result, answer, user": _filling(opening, "call"),
            f"{lead}result, user": [results],
            f"{lead}result, answer, user": [results],
            f"{lead}result, call, result, answer, user": [results],
            f"{lead}call, result": _filling("no-user") + _filling(opening, "call"),
            f"{lead}answer, call, result": _filling("no-user") + _filling(opening, "assistant"),
            f"{lead}result": [*_filling("no-user"), results],
            f"{lead}result, call, result": [*_filling("no-user"), results],
        }
    shapes["system, system, answer, user"] = _filling("systems", "assistant")
    shapes["system, system, call, result, user"] = _filling("systems", "call")
    return shapes


def _judge(trial: Trial) -> Iterator[Probe]:
    """Yield a chat for each unusual order of turns. One without results also gets tools."""
    need_history(trial)
    for turns, ways in _shapes().items():
        lead = "system, " * turns.count("system")
        simpler = [marked_chat(f"{lead}user, call, result" if "result" in turns else f"{lead}user")]
        if turns.endswith("result, user"):
            simpler.append(marked_chat("user, call, result, user"))
        yield Probe(
            turns_in_words(turns), marked_chat(turns), [*ways, mends.ASK, *ALTERNATING], simpler
        )
        if "result" not in turns and reads_tools(trial):
            yield Probe(
                turns_in_words(turns, with_tools=True),
                marked_chat(turns, with_tools=True),
                [*ways, mends.ASK],
                [marked_chat(f"{lead}user", with_tools=True)],
            )


RULE = Rule(
    id="role-order",
    title="takes messages in any order",
    symptom="a chat with messages in an unusual order, such as a trimmed chat, {fails}",
    severity="warning",
    fails_if="a chat gets an error, or a text is lost or moved, when an assistant's message "
    "comes first, when two come in a row, when there is no user message, or when the "
    "chat has been trimmed.",
    advice="Make the template print each message where it stands, and remove any test of the "
    "order of roles. Or have the client start with a user message, and let the roles "
    "alternate.",
    judge=_judge,
    mends=[
        mends.JOIN,
        mends.FILL,
        mends.ASK,
        mends.DEFER,
        mends.ALTERNATE,
        mends.RESULTS,
        mends.SYSTEM,
    ],
)
