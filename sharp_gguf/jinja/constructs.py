"""The template engines, and the Jinja that each rejects. A test tries it in each real engine."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

LLAMA_CPP, JAVASCRIPT, MINIJINJA = "llama.cpp", "@huggingface/jinja", "minijinja"
KEYWORDS = ("if", "elif", "else", "and", "or", "not", "in")
"""The words after which an expression starts, though a lexer sees them as names."""


class Syntax(Enum):
    """A way of writing Jinja that has no name of its own. The values are only for printing."""

    DOTTED_INDEX = "an index after a dot"
    NUMERIC_ESCAPE = "a numeric escape"
    UNUSUAL_ESCAPE = "an unusual escape"
    SORTED_JSON = "sorted keys in JSON"
    STAR_IN_CALL = "* in a call"
    TWO_STARS_IN_CALL = "** in a call"
    SIGNED_VARIABLE = "a + or - before a variable"
    SIGN_AFTER_KEYWORD = "a minus sign after a keyword"
    COUNTED_REPLACE = "`replace` with a count"
    SEVERAL_AFFIXES = "several prefixes or suffixes at once"
    TEST_WITH_ARGUMENT = "a test with an argument"
    BARE_TEST_ARGUMENT = "a test's argument without brackets"
    ODD_KEY = "a key that is not a string"
    STRING_OF_MAPPING = "`| string` on a mapping"
    STRING_OF_NULL = "`| string` on null"
    HIDDEN_ITEMS = "`.items()` on a mapping with the key `items`"
    PLUS_ON_TAG = "a + on a tag"
    CHAINED_COMPARISON = "a chain of comparisons"
    RECURSIVE_LOOP = "a recursive loop"
    ODD_NUMBER = "a number in another notation"
    SHORT_TUPLE = "a tuple with fewer than two items"
    BARE_TUPLE = "a tuple without brackets"
    NON_ASCII_NAME = "a name outside ASCII"
    CHAINED_BLOCK_FILTERS = "chained filters on a block"
    FILTERED_SET_BLOCK = "a filter on a `set` block"
    PERCENT_FORMAT = "formatting with %"

    def __str__(self) -> str:
        return self.value


class NamedConstruct(NamedTuple):
    """A tag, filter, test, method, function or operator, by the name that a template uses."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


Construct = Syntax | NamedConstruct
GENERATION_TAG, CALL_TAG = NamedConstruct("tag", "generation"), NamedConstruct("tag", "call")


def packed(construct: Construct) -> tuple[str, ...]:
    """Return a construct as plain data, for JSON or for a template's compiled code."""
    if isinstance(construct, Syntax):
        return (construct.name,)
    return construct.kind, construct.name


def unpacked(data: Sequence[str]) -> Construct:
    """Return the construct that `packed` has made `data` of."""
    if len(data) == 1:
        return Syntax[data[0]]
    kind, name = data
    return NamedConstruct(kind, name)


def _each(kind: str, names: str) -> list[Construct]:
    """Return a construct of this kind for each of the names, which spaces divide."""
    return [NamedConstruct(kind, name) for name in names.split()]


_REJECTED: dict[tuple[str, ...], list[Construct]] = {
    (LLAMA_CPP,): [
        Syntax.DOTTED_INDEX,
        Syntax.NUMERIC_ESCAPE,
        Syntax.SORTED_JSON,
        NamedConstruct("filter", "unique"),
        CALL_TAG,
        *_each("operator", "** //"),
        Syntax.STAR_IN_CALL,
        Syntax.TWO_STARS_IN_CALL,
        Syntax.SIGNED_VARIABLE,
        Syntax.COUNTED_REPLACE,
        Syntax.SEVERAL_AFFIXES,
        Syntax.SIGN_AFTER_KEYWORD,
    ],
    (JAVASCRIPT,): [
        Syntax.TEST_WITH_ARGUMENT,
        NamedConstruct("test", "float"),
        *_each("filter", "select reject"),
        Syntax.ODD_KEY,
        Syntax.STRING_OF_MAPPING,
        Syntax.STRING_OF_NULL,
        Syntax.HIDDEN_ITEMS,
    ],
    (MINIJINJA,): [NamedConstruct("test", "callable")],
    (LLAMA_CPP, JAVASCRIPT): [
        Syntax.PLUS_ON_TAG,
        Syntax.CHAINED_COMPARISON,
        Syntax.RECURSIVE_LOOP,
        Syntax.UNUSUAL_ESCAPE,
        Syntax.ODD_NUMBER,
        Syntax.SHORT_TUPLE,
        Syntax.BARE_TEST_ARGUMENT,
        Syntax.NON_ASCII_NAME,
        Syntax.CHAINED_BLOCK_FILTERS,
        Syntax.FILTERED_SET_BLOCK,
        *_each("tag", "with raw block autoescape"),
        *_each("test", "sameas le filter escaped"),
        *_each("function", "dict joiner"),
        *_each("filter", "attr batch count d e escape format groupby max min pprint round slice"),
        *_each("filter", "striptags sum urlencode filesizeformat"),
        *_each("method", "format find rfind count join splitlines isdigit isalpha isalnum isspace"),
        *_each("method", "islower isupper isascii isnumeric copy cycle changed"),
    ],
    (JAVASCRIPT, MINIJINJA): [NamedConstruct("method", "rsplit")],
    (LLAMA_CPP, JAVASCRIPT, MINIJINJA): [
        Syntax.BARE_TUPLE,
        Syntax.PERCENT_FORMAT,
        NamedConstruct("tag", "print"),
        *_each("function", "cycler lipsum"),
        *_each("filter", "center random truncate wordcount wordwrap forceescape urlize xmlattr"),
        *_each("method", "casefold center encode expandtabs rindex swapcase translate"),
        *_each("method", "isdecimal isidentifier isprintable istitle"),
        *_each("method", "index partition rpartition removeprefix removesuffix zfill ljust rjust"),
    ],
}
REJECTED_BY = {
    construct: engines for engines, constructs in _REJECTED.items() for construct in constructs
}
"""For each construct that some engine rejects, the names of the engines that do."""

# Neither llama.cpp nor `@huggingface/jinja` loads a template that has one of these.
_NOT_LOADED_BY_EITHER: tuple[Construct, ...] = (
    Syntax.UNUSUAL_ESCAPE,
    Syntax.PLUS_ON_TAG,
    Syntax.RECURSIVE_LOOP,
    Syntax.ODD_NUMBER,
    Syntax.SHORT_TUPLE,
    Syntax.BARE_TEST_ARGUMENT,
    Syntax.BARE_TUPLE,
    Syntax.CHAINED_BLOCK_FILTERS,
    Syntax.NON_ASCII_NAME,
    *_each("tag", "with raw block autoescape print"),
)
NOT_LOADED_BY: dict[str, tuple[Construct, ...]] = {
    LLAMA_CPP: (
        Syntax.NUMERIC_ESCAPE,
        *_NOT_LOADED_BY_EITHER,
        Syntax.TWO_STARS_IN_CALL,
        Syntax.SIGNED_VARIABLE,
        Syntax.SIGN_AFTER_KEYWORD,
        *_each("operator", "** //"),
    ),
    JAVASCRIPT: (*_NOT_LOADED_BY_EITHER, Syntax.TEST_WITH_ARGUMENT),
    MINIJINJA: (Syntax.BARE_TUPLE, NamedConstruct("tag", "print")),
}
"""The constructs that keep each engine from loading a template. Others raise only if reached."""
RAISING_IN_LLAMA_CPP = frozenset(
    construct for construct, engines in REJECTED_BY.items() if LLAMA_CPP in engines
).difference(NOT_LOADED_BY[LLAMA_CPP])


class Engine(NamedTuple):
    """What runs a template. Several runtimes can share one."""

    name: str
    build: int = 0
    """The build's number, for llama.cpp. It also names the engine in an order to the child."""
    takes: frozenset[Construct] = frozenset()
    """The constructs that this build takes, though the lists above name its engine."""

    @property
    def unreadable(self) -> tuple[Construct, ...]:
        """The constructs that keep this build from loading a template."""
        listed = NOT_LOADED_BY.get(self.name, ())
        return tuple(construct for construct in listed if construct not in self.takes)


JINJA2 = Engine("Jinja2")
LLAMA_ENGINE = Engine(LLAMA_CPP, 9222)
_NEWLY_TAKEN: list[Construct] = [
    *_each("filter", "count format max min"),
    NamedConstruct("test", "sameas"),
    CALL_TAG,
    NamedConstruct("function", "dict"),
    NamedConstruct("method", "format"),
    Syntax.SIGNED_VARIABLE,
    Syntax.DOTTED_INDEX,
    Syntax.BARE_TEST_ARGUMENT,
]
NEWER_LLAMA_ENGINE = Engine(LLAMA_CPP, 11549, frozenset(_NEWLY_TAKEN))
ENGINES = {engine.build: engine for engine in (JINJA2, LLAMA_ENGINE, NEWER_LLAMA_ENGINE)}
