"""Every mend that an overlay can make, in the order in which their passes run.

A mend's pass is `templates/overlay/NAME.jinja`. It sees the arguments that it was given as `on`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from sharp_gguf.jinja.parts import ATTACHMENTS, EFFORTS, REASONING_FIELDS


@dataclass(frozen=True)
class Mend:
    name: str
    docs: str = field(compare=False)
    takes: Sequence[Sequence[Collection[str]]] = field(default=((),), compare=False)
    """The forms of its argument: for each word of a form, what that word can be."""
    when: str = field(default="", compare=False)
    """A quick test, on what `shared/look.jinja` has seen, that is false if its pass has no work."""
    needs: Sequence[str] = field(default=(), compare=False)
    """The further files in `templates/overlay/shared` whose macros it calls."""
    sets: str | None = field(default=None, compare=False)
    """The variable besides `messages` to which it gives a new value."""
    in_trials: bool = field(default=False, compare=False)
    """It also runs while llama.cpp tries what the template can take."""
    at_start_up: bool = field(default=False, compare=False)
    """It can change what a server concludes from its trials."""
    argument: str = ""

    @property
    def condition(self) -> str:
        """What the user has asked for is done in every host, and for every request."""
        tests = [] if self.in_trials else ["sharp.works"]
        tests += [] if self in (DEFAULT, TERSE) else ["sharp.mends"]
        return " and ".join([*tests, *([f"({self.when})"] if self.when else [])])

    def __str__(self) -> str:
        return f"{self.name} {self.argument}".strip()

    def __call__(self, *words: str) -> "Mend":
        """The mend with an argument."""
        if not any(
            len(form) == len(words) and all(map(lambda word, known: word in known, words, form))
            for form in self.takes
        ):
            raise ValueError(f"the mend `{self.name}` takes no argument {words}")
        return replace(self, argument=" ".join(words))


_ROLES = ("system", "user", "assistant", "tool")
_PLACES = ("first", "second", "late")
_OPENINGS = ("start", "system")
_JOINING, _PARTS = ("join",), ("parts",)
_ODD, _CALLING = "sharp.odd", "sharp.calls"
_OPENS_ODDLY = 'not (sharp.shape.startswith(" user") or sharp.shape.startswith(" system user"))'


def _shows(*turns: str, shape: str = "sharp.shape") -> str:
    return " or ".join(f'" {run}" in {shape}' for run in turns)


SCHEMA_TRAITS = (
    *("nulls", "bare-function", "no-parameters", "no-description", "no-properties", "no-required"),
    *("no-type", "no-items", "type-list", "anyOf", "oneOf", "ref", "odd-enum", "null-enum"),
    *(
        "array",
        "odd-default",
        "listed-enum",
        "union-ref",
        "nested-array",
        "listed-object",
        "nested-object",
    ),
    *("named-description", "named-items", "named-type", "named-properties", "named-required"),
)

DEFAULT = Mend("default", "A request without a system message gets the one from `--system`.")
DEVELOPER = Mend(
    "developer",
    "A `developer` message becomes a `system` message.",
    [[_PLACES], [_PLACES, ["unarmed"]]],
    _shows("developer"),
)
LATE = Mend(
    "late",
    "A system message in mid-chat becomes a user's turn. After a tool's result it follows that "
    "result under a line that sets it apart, so that the loop and its reasoning go on.",
    [[_ROLES[1:], ("user", "end", "other")], [["again"]]],
    _shows("system", shape="sharp.shape[1:]"),
    (*_JOINING, *_PARTS),
)
DEFER = Mend(
    "defer",
    "A user's text between a call and its results goes behind them.",
    when=_shows("call user tool"),
)
PAIR = Mend(
    "pair",
    "Results are put in their calls' order, and get their calls' ids. `[no result]` stands in for "
    "one that is missing before another, and one without a call becomes a user's text.",
    [[("order", "ids", "gaps", "strays")]],
    _shows("call tool"),
    _JOINING,
)
INTERLEAVE = Mend(
    "interleave",
    "Calls that are spread over several turns are each followed by their own results.",
    [[("named", "any")]],
    _shows("call call tool"),
)
RESULTS = Mend(
    "results",
    "A result that the template has no place for becomes a user's text.",
    [[(*_OPENINGS, "user", "assistant", "interruption", "any")]],
    _shows("tool"),
    _JOINING,
)
CALLS = Mend(
    "calls",
    "A call that the template cannot print becomes the assistant's text, in the form that the "
    "template asks the model for, if it asks for one that we know.",
    [[("json", "words")]],
    _CALLING,
    _JOINING,
)
PYTHON_CALLS = Mend(
    "python-calls",
    "For a model that calls in Python's form, such a call is written as the model writes it.",
    when=f"not sharp.works or {_CALLING}",
    needs=_JOINING,
    in_trials=True,
    at_start_up=True,
)
FLATTEN = Mend(
    "flatten",
    "A list of parts becomes one string, joined by newlines as llama.cpp joins them.",
    [[(*_ROLES, "second", "reminder")], [["keep"], ATTACHMENTS]],
    _ODD,
    _PARTS,
)
RETYPE = Mend(
    "retype", "`input_text` and `output_text` parts become `text` parts.", when=_ODD, needs=_PARTS
)
OMIT = Mend(
    "omit",
    "An attachment becomes `[image omitted]` or `[attachment omitted]`. A part that the template "
    "does handle, such as a vision model's image, stays.",
    [[("any", "tool"), ATTACHMENTS]],
    _ODD,
    _PARTS,
)
REASONING = Mend(
    "reasoning",
    "A message's reasoning is copied to the field that the template reads.",
    [[REASONING_FIELDS, ("any", "running")]],
    _shows("assistant", "call"),
)
SHIELD = Mend(
    "shield",
    "An answer that mentions the closing tag of reasoning gets one more at its start, for a "
    "template that cuts at the first. One that cuts at the last cannot be mended.",
    when=_shows("assistant", "call"),
)
TERSE = Mend("terse", "The terseness prompt follows the system text.", needs=_JOINING)
SECOND = Mend(
    "second",
    "Two leading system messages are joined by a blank line.",
    when=_shows("system system", "developer system"),
    needs=_JOINING,
)
SYSTEM = Mend(
    "system",
    "The system text goes before the first user message's.",
    when=_shows("system", "developer"),
    needs=_JOINING,
    at_start_up=True,
)
NO_CALLS = Mend("no-calls", "An empty list of calls is dropped.", when=_ODD)
NAMES = Mend(
    "names",
    "A result without a name gets that of its call, or `unknown`.",
    when='sharp.turns | selectattr("role", "equalto", "tool") | rejectattr("name") | list',
)
IDS = Mend(
    "ids",
    "An id becomes nine letters and digits, taken from its own end, so it stays the same as the "
    "conversation grows.",
    [[("length", "signs")]],
    _shows("call", "tool"),
)
NO_IDS = Mend(
    "no-ids",
    "A result loses its id, if the engine cannot run the code that would sort results by it. They "
    "then stay in the order in which they came.",
    in_trials=True,
    at_start_up=True,
)
CALL_TEXT = Mend(
    "call-text",
    "The text beside a call gets a turn of its own before the call. Where the template reads it "
    "as reasoning, it follows the reasoning.",
    [[("running", "past"), ("plain", "reasoned"), ("turn", "ahead", "later", "thought")]],
    "sharp.talks",
)
SPLIT = Mend(
    "split",
    "Several calls in one turn become one turn each, with its result.",
    when=_shows("call tool tool"),
)
JOIN = Mend(
    "join",
    "Two turns of one role are joined by a blank line.",
    [[["user"], ["user"]], [["assistant"], ("assistant", "call")]],
    _shows("user user", "assistant assistant", "assistant call"),
    _JOINING,
)
FILL = Mend(
    "fill",
    "An empty turn of the other role goes between two that may not meet, or first if there is no "
    "user's turn. It holds one space if the template rejects an empty one.",
    [[(*_OPENINGS, "systems", *_ROLES[2:]), ("user", "assistant", "call")], [("no-user", "space")]],
    f"{_OPENS_ODDLY} or {_shows('tool user', 'assistant assistant', 'assistant call')}",
)
ASK = Mend(
    "ask",
    "A request with tools and no user's message gets an empty one, for the tools to go with.",
    when='tools and " user" not in sharp.shape',
    needs=_JOINING,
)
ALTERNATE = Mend(
    "alternate",
    "Where the template counts turns and leaves calls out of the count, an empty turn goes in "
    "wherever the count would fail.",
    [[("empty", "space"), ("plain", "system")]],
)
SYSTEM_IN_LOOP = Mend(
    "system-in-loop",
    "If the template prints the system text only in a final user message, it goes before the text "
    "of the last one.",
    needs=_JOINING,
)
UNFOLD = Mend(
    "unfold",
    "A think block at the start of an assistant's text moves into the field for reasoning, where "
    "the template prints that field.",
    [[REASONING_FIELDS, ("any", "running")]],
    _shows("assistant", "call"),
)
NULL = Mend(
    "null",
    "An assistant's empty content becomes what the template takes there: an empty string, one "
    "space, or null.",
    [[("alone", "calling"), ("empty", "missing", "space", "null")]],
    _shows("assistant", "call"),
)
OBJECT = Mend(
    "object",
    'Arguments that are no JSON object become one: `{"arguments": ...}`.',
    [[("data", "text")]],
    _ODD,
)
ARGUMENTS = Mend(
    "arguments", "A call's arguments become JSON text.", when=_CALLING, at_start_up=True
)
WRAP = Mend("wrap", "A content that is a string becomes one `text` part.", at_start_up=True)
SCHEMAS = Mend(
    "schemas",
    "In a tool's schema, what is missing is filled in, a union with null is collapsed, and `$ref` "
    "is put in its place. What the template still cannot print goes into the tool's description, "
    "as JSON. Nothing is renamed.",
    [[SCHEMA_TRAITS], [SCHEMA_TRAITS, ["told"]]],
    "tools and tools is not mapping and tools is not string",
    ("schema",),
    "tools",
)
SPELL = Mend(
    "spell",
    "A null that the template prints as `None` becomes that word, which every engine can print.",
    [[("default", "argument")]],
    "tools or sharp.calls",
    sets="tools",
)
NO_LIST = Mend(
    "no-list",
    "If a request has no `tools`, they become null or an empty list, as the template needs.",
    [[], [["empty"]]],
    sets="tools",
    at_start_up=True,
)
EFFORT = Mend(
    "effort",
    "`reasoning_effort` becomes the nearest level that the template takes, or the higher of two.",
    [[EFFORTS, EFFORTS]],
    "reasoning_effort is defined",
    sets="reasoning_effort",
)

ORDER = [
    *(
        DEFAULT,
        DEVELOPER,
        LATE,
        DEFER,
        PAIR,
        INTERLEAVE,
        RESULTS,
        CALLS,
        PYTHON_CALLS,
        FLATTEN,
        RETYPE,
        OMIT,
    ),
    *(REASONING, SHIELD, TERSE, SECOND, SYSTEM, NO_CALLS, NAMES, IDS, NO_IDS, CALL_TEXT, SPLIT),
    *(JOIN, ASK, FILL, ALTERNATE, SYSTEM_IN_LOOP, UNFOLD, NULL, OBJECT, ARGUMENTS, WRAP),
    *(SCHEMAS, SPELL, NO_LIST, EFFORT),
]


def named(spelling: str) -> Mend:
    """The mend that `str` spells so. Any other spelling raises `ValueError`."""
    name, *words = spelling.split(" ")
    (kind,) = (kind for kind in ORDER if kind.name == name)
    return kind(*words)


USUAL = frozenset([DEVELOPER, LATE, FLATTEN, OMIT, PAIR, OBJECT])
"""Those that are tried on most templates."""
