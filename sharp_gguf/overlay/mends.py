"""Every mend that an overlay can make, in the order in which their passes run.

A mend's pass is `templates/overlay/NAME.jinja`, which opens by saying what it does. The pass sees
the arguments that it was given as `on`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from sharp_gguf.jinja.parts import ATTACHMENTS, EFFORTS, REASONING_FIELDS
from sharp_gguf.lazy import lazy


@dataclass(frozen=True)
class Mend:
    """One kind of rewrite of a request, with at most one argument that says where it applies."""

    name: str
    takes: Sequence[Sequence[Collection[str]]] = field(default=((),), compare=False)
    """Its argument has one of these forms. A form lists, for each word, what that word can be."""
    when: str = field(default="", compare=False)
    """This quick test, on what `shared/look.jinja` has seen, is false if its pass has no work."""
    needs: Sequence[str] = field(default=(), compare=False)
    """Its pass calls the macros of these files in `templates/overlay/shared`, besides `edit`."""
    sets: str | None = field(default=None, compare=False)
    """Its pass gives a new value to this variable, besides `messages`."""
    in_trials: bool = field(default=False, compare=False)
    """It also runs while llama.cpp tries what the template can take."""
    at_start_up: bool = field(default=False, compare=False)
    """It can change what a server concludes from its trials."""
    makes_empty_turns: bool = field(default=False, compare=False)
    """It can add a turn without text, and is therefore chosen only against an error."""
    spares_with: Sequence[str] = field(default=(), compare=False)
    """Given one of these arguments, its pass holds back where it could do harm."""
    argument: str = ""
    """These words say where it applies. Calling the mend sets them."""

    @property
    def condition(self) -> str:
        """The Jinja test under which its pass runs."""
        tests = []
        if not self.in_trials:
            tests.append("sharp.works")
        # What the user has asked for is done in every host, and for every request.
        if self not in (DEFAULT, TERSE):
            tests.append("sharp.mends")
        if self.when:
            tests.append(f"({self.when})")
        return " and ".join(tests)

    @property
    def restraints(self) -> list["Mend"]:
        """The mends that make this one's pass hold back."""
        return [self(word) for word in self.spares_with]

    @property
    def is_a_restraint(self) -> bool:
        """Whether it only holds another mend of its pass back."""
        return self.argument in self.spares_with

    def __str__(self) -> str:
        return f"{self.name} {self.argument}".strip()

    def __call__(self, *words: str) -> "Mend":
        """Return the mend with these words as its argument. Unknown ones raise `ValueError`."""
        if words not in self._with_arguments:
            self._with_arguments[words] = self._with_argument(words)
        return self._with_arguments[words]

    @lazy
    def _with_arguments(self) -> dict[tuple[str, ...], "Mend"]:
        """Start the cache of its variants. The rules ask for the same few thousands of times."""
        return {}

    def _with_argument(self, words: tuple[str, ...]) -> "Mend":
        mend = replace(self, argument=" ".join(words))
        if not (mend.is_a_restraint or any(_fits(words, form) for form in self.takes)):
            raise ValueError(f"the mend `{self.name}` takes no argument {words}")
        return mend


def _fits(words: Sequence[str], form: Sequence[Collection[str]]) -> bool:
    """Tell whether an argument has as many words as this form, and only words that it allows."""
    if len(words) != len(form):
        return False
    return all(word in allowed for word, allowed in zip(words, form, strict=True))


def _shows(*runs: str, shape: str = "sharp.shape") -> str:
    """Return the Jinja test for a request that has one of these runs of turns."""
    return " or ".join(f'" {run}" in {shape}' for run in runs)


_ROLES = ("system", "user", "assistant", "tool")
_POSITIONS = ("first", "second", "late")
_OPENINGS = ("start", "system")
_IS_ODD = "sharp.odd"
_HAS_CALLS = "sharp.calls"
_OPENS_ODDLY = 'not (sharp.shape.startswith(" user") or sharp.shape.startswith(" system user"))'
_A_TURN_HAS_TWO_CALLS = 'sharp.calls | length >= sharp.shape.split(" call") | length'
_TO_QUOTE_RESULTS = ("join", "parts", "strays", "reasoning")

SCHEMA_TRAITS = (
    "nulls",
    "bare-function",
    "no-parameters",
    "no-description",
    "no-properties",
    "no-required",
    "no-type",
    "no-items",
    "type-list",
    "anyOf",
    "oneOf",
    "ref",
    "odd-enum",
    "null-enum",
    "array",
    "odd-default",
    "listed-enum",
    "union-ref",
    "nested-array",
    "listed-object",
    "nested-object",
    "named-description",
    "named-items",
    "named-type",
    "named-properties",
    "named-required",
)
"""These are the shapes of a tool's schema that `SCHEMAS` can rewrite."""

DEFAULT = Mend("default")
DEVELOPER = Mend(
    "developer",
    takes=[[_POSITIONS], [_POSITIONS, ["unarmed"]]],
    when=_shows("developer"),
    needs=["parts"],
    spares_with=["asked"],
)
LATE = Mend(
    "late",
    takes=[[("user", "assistant", "tool"), ("user", "end", "other")], [["again", "joining"]]],
    when=_shows("system", shape="sharp.shape[1:]"),
    needs=("join", "parts", "reasoning"),
    spares_with=["sparing"],
)
DEFER = Mend("defer", takes=[[("before", "between")]], when=_shows("user tool"), needs=["parts"])
PAIR = Mend(
    "pair",
    takes=[[("order", "ids", "gaps", "strays")]],
    when=_shows("call tool"),
    needs=(*_TO_QUOTE_RESULTS, "rounds"),
    spares_with=["sparing"],
)
INTERLEAVE = Mend(
    "interleave", takes=[[("named", "any")]], when=_shows("call call tool"), needs=["rounds"]
)
RESULTS = Mend(
    "results",
    takes=[[(*_OPENINGS, "user", "assistant", "interruption", "any", "joining")]],
    when=_shows("tool"),
    needs=_TO_QUOTE_RESULTS,
    spares_with=["sparing"],
)
CALLS = Mend("calls", takes=[[("json", "words")]], when=_HAS_CALLS, needs=["join"])
PYTHON_CALLS = Mend(
    "python-calls",
    when=f"not sharp.works or {_HAS_CALLS}",
    needs=["join"],
    in_trials=True,
    at_start_up=True,
)
FLATTEN = Mend(
    "flatten",
    takes=[[(*_ROLES, "second", "reminder")], [["keep"], ATTACHMENTS]],
    when=_IS_ODD,
    needs=("parts", "reasoning"),
    spares_with=("sparing", "questions"),
)
RETYPE = Mend("retype", when=_IS_ODD, needs=("parts", "reasoning"), spares_with=["questions"])
OMIT = Mend("omit", takes=[[("any", "tool"), ATTACHMENTS]], when=_IS_ODD, needs=["parts"])
REASONING = Mend(
    "reasoning",
    takes=[[REASONING_FIELDS, ("any", "running")]],
    when=_shows("assistant", "call"),
    needs=["reasoning"],
)
SHIELD = Mend("shield", when=_shows("assistant", "call"))
TERSE = Mend("terse", needs=["join"])
SECOND = Mend("second", when=_shows("system system", "developer system"), needs=["join"])
SYSTEM = Mend(
    "system",
    takes=[[], [["alone"]]],
    when=_shows("system", "developer"),
    needs=("join", "parts"),
    at_start_up=True,
)
NO_CALLS = Mend("no-calls", takes=[[], [["uncounted"]]], when=_IS_ODD)
NAMES = Mend(
    "names",
    takes=[[("idless", "strays", "any")]],
    when='sharp.turns | selectattr("role", "equalto", "tool") | rejectattr("name") | list',
    needs=["rounds"],
)
IDS = Mend("ids", takes=[[("length", "signs")]], when=_shows("call", "tool"))
NO_IDS = Mend("no-ids", in_trials=True, at_start_up=True)
CALL_TEXT = Mend(
    "call-text",
    takes=[
        [
            ("running", "past"),
            ("plain", "reasoned"),
            ("behind", "turn", "later", "ahead", "thought"),
        ]
    ],
    when="sharp.talks",
    needs=("parts", "reasoning"),
    spares_with=["sparing"],
)
SPLIT = Mend("split", when=_A_TURN_HAS_TWO_CALLS, needs=["rounds"])
JOIN = Mend(
    "join",
    takes=[[["user"], ["user"]], [["assistant"], ("assistant", "call")]],
    when=_shows("user user", "assistant assistant", "assistant call"),
    needs=("join", "reasoning"),
    spares_with=["sparing"],
)
ASK = Mend(
    "ask", when='tools and " user" not in sharp.shape', needs=["join"], makes_empty_turns=True
)
FILL = Mend(
    "fill",
    takes=[
        [(*_OPENINGS, "systems", "assistant", "tool"), ("user", "assistant", "call")],
        [("no-user", "space")],
    ],
    when=f"{_OPENS_ODDLY} or {_shows('tool user', 'assistant assistant', 'assistant call')}",
    makes_empty_turns=True,
)
ALTERNATE = Mend(
    "alternate",
    takes=[[("empty", "space"), ("plain", "system")], [["uncounted"]]],
    makes_empty_turns=True,
)
SYSTEM_IN_LOOP = Mend("system-in-loop", needs=("join", "parts"))
UNFOLD = Mend(
    "unfold", takes=[[REASONING_FIELDS, ("any", "running")]], when=_shows("assistant", "call")
)
NULL = Mend(
    "null",
    takes=[[("alone", "calling"), ("empty", "missing", "space", "null")]],
    when=_shows("assistant", "call"),
)
OBJECT = Mend("object", takes=[[("data", "text")]], when=_IS_ODD)
ARGUMENTS = Mend("arguments", when=_HAS_CALLS, at_start_up=True)
WRAP = Mend("wrap", at_start_up=True)
SCHEMAS = Mend(
    "schemas",
    takes=[[SCHEMA_TRAITS], [SCHEMA_TRAITS, ["told"]]],
    when="tools and tools is not mapping and tools is not string",
    needs=["schema"],
    sets="tools",
)
SPELL = Mend("spell", takes=[[("default", "argument")]], when="tools or sharp.calls", sets="tools")
NO_LIST = Mend("no-list", takes=[[], [["empty"]]], sets="tools", at_start_up=True)
EFFORT = Mend(
    "effort",
    takes=[[EFFORTS, EFFORTS]],
    when="reasoning_effort is defined",
    sets="reasoning_effort",
)

ORDER = [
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
    REASONING,
    SHIELD,
    TERSE,
    SECOND,
    SYSTEM,
    NO_CALLS,
    NAMES,
    IDS,
    NO_IDS,
    CALL_TEXT,
    SPLIT,
    JOIN,
    ASK,
    FILL,
    ALTERNATE,
    SYSTEM_IN_LOOP,
    UNFOLD,
    NULL,
    OBJECT,
    ARGUMENTS,
    WRAP,
    SCHEMAS,
    SPELL,
    NO_LIST,
    EFFORT,
]
"""The passes run in this order, and each works on what those before it have left."""
USUAL = frozenset([DEVELOPER, LATE, FLATTEN, OMIT, PAIR, OBJECT])
"""These mends are tried on most templates."""


def named(spelling: str) -> Mend:
    """Return the mend that `str` spells so. Any other spelling raises `ValueError`."""
    name, *words = spelling.split(" ")
    for kind in ORDER:
        if kind.name == name:
            return kind(*words)
    raise ValueError(f"no such mend: {name}")
