"""The template engines, and the Jinja that each rejects. A test tries it in each real engine."""

from typing import NamedTuple

LLAMA_CPP, JAVASCRIPT, MINIJINJA = "llama.cpp", "@huggingface/jinja", "minijinja"
KEYWORDS = ("if", "elif", "else", "and", "or", "not", "in")


def _each(kind: str, names: str) -> list[str]:
    return [f"{kind} {name}" for name in names.split()]


_REJECTED = {
    (LLAMA_CPP,): [
        "an index after a dot",
        "a numeric escape",
        "sorted keys in JSON",
        "filter unique",
        "tag call",
        *_each("operator", "** //"),
        *("* in a call", "** in a call", "a sign before a variable"),
        *("`replace` with a count", "several prefixes or suffixes at once"),
        "a sign after a keyword",
    ],
    (JAVASCRIPT,): [
        *("a test with an argument", "test float", *_each("filter", "select reject")),
        *("a key that is no string", "`| string` on a mapping", "`| string` on null"),
        "`.items()` on a mapping with the key `items`",
    ],
    (MINIJINJA,): ["test callable"],
    (LLAMA_CPP, JAVASCRIPT): [
        *("a + on a tag", "a chain of comparisons", "a recursive loop"),
        *("an unusual escape", "a number in another notation", "a tuple of one or none"),
        *("a test's argument without brackets", "a name outside ASCII"),
        *("chained filters on a block", "a filter on a `set` block"),
        *_each("tag", "with raw block autoescape"),
        *_each("test", "sameas le filter escaped"),
        *_each("function", "dict joiner"),
        *_each("filter", "attr batch count d e escape format groupby max min pprint round slice"),
        *_each("filter", "striptags sum urlencode filesizeformat"),
        *_each("method", "format find rfind count join splitlines isdigit isalpha isalnum isspace"),
        *_each("method", "islower isupper isascii isnumeric copy cycle changed"),
    ],
    (JAVASCRIPT, MINIJINJA): ["method rsplit"],
    (LLAMA_CPP, JAVASCRIPT, MINIJINJA): [
        "a tuple without brackets",
        *("formatting with %", "tag print", *_each("function", "cycler lipsum")),
        *_each("filter", "center random truncate wordcount wordwrap forceescape urlize xmlattr"),
        *_each("method", "casefold center encode expandtabs rindex swapcase translate"),
        *_each("method", "isdecimal isidentifier isprintable istitle"),
        *_each("method", "index partition rpartition removeprefix removesuffix zfill ljust rjust"),
    ],
}
REJECTED_BY = {name: engines for engines, names in _REJECTED.items() for name in names}

UNREAD_BY_LLAMA_CPP = (
    *("a numeric escape", "an unusual escape", "a + on a tag", "a recursive loop"),
    *("** in a call", "a sign before a variable", "a number in another notation"),
    *("a tuple of one or none", "a test's argument without brackets"),
    *("a tuple without brackets", "chained filters on a block", "a name outside ASCII"),
    "a sign after a keyword",
    *_each("operator", "** //"),
    *_each("tag", "with raw block autoescape print"),
)
"""It loads no template that has one of these."""
RAISING_IN_LLAMA_CPP = frozenset(
    name for name, engines in REJECTED_BY.items() if LLAMA_CPP in engines
).difference(UNREAD_BY_LLAMA_CPP)
"""These raise only once they are reached."""


class Engine(NamedTuple):
    """What runs a template. Several runtimes can share one."""

    name: str
    build: int = 0
    takes: frozenset[str] = frozenset()
    """What this build takes, of all that the lists above say that it rejects."""

    @property
    def unreadable(self) -> tuple[str, ...]:
        listed = UNREAD_BY_LLAMA_CPP if self.name == LLAMA_CPP else ()
        return tuple(construct for construct in listed if construct not in self.takes)


JINJA2 = Engine("Jinja2")
LLAMA_ENGINE = Engine(LLAMA_CPP, 9222)
_NEWLY_TAKEN = (
    *_each("filter", "count format max min"),
    *("test sameas", "tag call", "function dict", "method format", "a sign before a variable"),
    *("an index after a dot", "a test's argument without brackets"),
)
NEWER_LLAMA_ENGINE = Engine(LLAMA_CPP, 11549, frozenset(_NEWLY_TAKEN))
ENGINES = {engine.build: engine for engine in (JINJA2, LLAMA_ENGINE, NEWER_LLAMA_ENGINE)}
