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
    needs: Sequence[str] = field(default=("edit",), compare=False)
    """The files in `templates/overlay/shared` whose macros it calls."""
    sets: str | None = field(default=None, compare=False)
    """The variable besides `messages` to which it gives a new value."""
    in_trials: bool = field(default=False, compare=False)
    """It also runs while llama.cpp tries what the template can take."""
    argument: str = ""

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
_OPENINGS = ("start", "system")
_JOINING, _PARTS = ("edit", "join"), ("edit", "parts")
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

DEFAULT = Mend(
    "default", "A request without a system message gets the one from `--system`.", needs=()
)
DEVELOPER = Mend("developer", "It becomes `system`.", [[("first", "second", "late")]])
LATE = Mend(
    "late",
    "Its text stays where it is, as a user's turn. After a tool's result it joins that result, so "
    "that the loop and its reasoning go on.",
    [[_ROLES[1:], ("user", "end", "other")], [["again"]]],
    _JOINING,
)
DEFER = Mend("defer", "A user's text between a call and its results goes behind them.")
PAIR = Mend(
    "pair",
    "Results are put in their calls' order, and get their calls' ids. `[no result]` stands in for "
    "one that is missing before another, and one without a call becomes a user's text.",
    [[("order", "ids", "gaps", "strays")]],
    _JOINING,
)
RESULTS = Mend(
    "results",
    "A result that the template has no place for becomes a user's text.",
    [[(*_OPENINGS, "user", "assistant", "interruption", "any")]],
    _JOINING,
)
CALLS = Mend("calls", "A call that it cannot print becomes the assistant's text.", needs=_JOINING)
FLATTEN = Mend(
    "flatten",
    "Parts become one string, joined by newlines as llama.cpp joins them.",
    [[(*_ROLES, "reminder")], [["keep"], ATTACHMENTS]],
    _PARTS,
)
RETYPE = Mend("retype", "`input_text` and `output_text` parts become `text` parts.", needs=_PARTS)
OMIT = Mend(
    "omit",
    "An attachment becomes `[image omitted]` or `[attachment omitted]`. A part that the template "
    "does handle, such as a vision model's image, stays.",
    [[("any", "tool"), ATTACHMENTS]],
    _PARTS,
)
REASONING = Mend(
    "reasoning",
    "It is copied to the field that the template reads.",
    [[REASONING_FIELDS, ("any", "running")]],
)
SHIELD = Mend(
    "shield",
    "If the template cuts only at the first tag, it is given one to cut at. The answer's own "
    "text is never altered, so a template that cuts at the last tag stays as it is.",
)
TERSE = Mend("terse", "The terseness prompt follows the system text.", needs=_JOINING)
SECOND = Mend("second", "They are joined by a blank line.", needs=_JOINING)
SYSTEM = Mend("system", "Its text goes before the first user message's.", needs=_JOINING)
NO_CALLS = Mend("no-calls", "An empty list of calls is dropped.")
NAMES = Mend("names", "A result without a name gets that of its call, or `unknown`.")
IDS = Mend(
    "ids",
    "An id becomes nine letters and digits, taken from its own end, so it stays the same as the "
    "conversation grows.",
    [[("length", "signs")]],
)
NO_IDS = Mend(
    "no-ids",
    "A result loses its id, if the engine cannot run the code that would sort results by it. They "
    "then stay in the order in which they came.",
    in_trials=True,
)
CALL_TEXT = Mend(
    "call-text",
    "The text gets a turn of its own before the call. Where the template reads it as reasoning, "
    "it follows the reasoning.",
    [[("running", "past"), ("plain", "reasoned"), ("turn", "ahead", "later", "thought")]],
)
SPLIT = Mend("split", "Several calls become one turn each, with its result.")
JOIN = Mend(
    "join",
    "Two turns of one role are joined by a blank line.",
    [[["user"], ["user"]], [["assistant"], ("assistant", "call")]],
    _JOINING,
)
FILL = Mend(
    "fill",
    "An empty turn of the other role goes between two that may not meet, or first if there is no "
    "user's turn. It holds one space if the template rejects an empty one.",
    [[(*_OPENINGS, "systems", *_ROLES[1:]), ("user", "assistant", "call")], [("no-user", "space")]],
)
ASK = Mend(
    "ask",
    "A request with tools and no user's message gets an empty one, for the tools to go with.",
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
    "If the template prints it only in a final user message, it goes before the last one's text.",
    needs=_JOINING,
)
NULL = Mend(
    "null",
    "Content becomes what the template takes there: an empty string, one space, or null.",
    [[("alone", "calling"), ("empty", "missing", "space", "null")]],
)
OBJECT = Mend(
    "object",
    'Arguments that are no JSON object become one: `{"arguments": ...}`.',
    [[("data", "text")]],
)
ARGUMENTS = Mend("arguments", "Arguments become JSON text.")
WRAP = Mend("wrap", "A string becomes one `text` part.")
SCHEMAS = Mend(
    "schemas",
    "What is missing is filled in, a union with null is collapsed, and `$ref` is put in its "
    "place, six levels deep. What the template still cannot print goes into the tool's "
    "description, as JSON. Nothing is renamed.",
    [[SCHEMA_TRAITS], [SCHEMA_TRAITS, ["told"]]],
    ("edit", "schema"),
    "tools",
)
SPELL = Mend(
    "spell",
    "A null that the template prints as `None` becomes that word, which every engine can print.",
    [[("default", "argument")]],
    sets="tools",
)
NO_LIST = Mend("no-list", "`tools` becomes null if a request has none.", needs=(), sets="tools")
EFFORT = Mend(
    "effort",
    "It becomes the nearest level that the template takes, or the higher of two.",
    [[EFFORTS, EFFORTS]],
    (),
    "reasoning_effort",
)

ORDER = [
    *(DEFAULT, DEVELOPER, LATE, DEFER, PAIR, RESULTS, CALLS, FLATTEN, RETYPE, OMIT, REASONING),
    *(SHIELD, TERSE, SECOND, SYSTEM, NO_CALLS, NAMES, IDS, NO_IDS, CALL_TEXT, SPLIT, JOIN, ASK),
    *(FILL, ALTERNATE, SYSTEM_IN_LOOP, NULL, OBJECT, ARGUMENTS, WRAP, SCHEMAS, SPELL, NO_LIST),
    EFFORT,
]
