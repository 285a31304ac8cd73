"""The Jinja constructs that other engines reject. A test tries each one in each real engine."""

LLAMA_CPP, JAVASCRIPT, MINIJINJA = "llama.cpp", "@huggingface/jinja", "minijinja"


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
    ],
    (JAVASCRIPT,): [
        *("a test with an argument", "test float", *_each("filter", "select reject")),
        *("a key that is no string", "`| string` on a mapping"),
        "`.items()` on a mapping with the key `items`",
    ],
    (MINIJINJA,): ["test callable"],
    (LLAMA_CPP, JAVASCRIPT): [
        *("a + on a tag", "a chain of comparisons", "a recursive loop"),
        *_each("tag", "with raw block autoescape"),
        *_each("test", "sameas le"),
        *_each("function", "dict joiner"),
        *_each("filter", "attr batch count d e escape format groupby max min pprint round slice"),
        *_each("filter", "striptags sum urlencode"),
        *_each("method", "format find rfind count join splitlines isdigit isalpha isalnum isspace"),
        *_each("method", "islower isupper copy cycle"),
    ],
    (JAVASCRIPT, MINIJINJA): ["method rsplit"],
    (LLAMA_CPP, JAVASCRIPT, MINIJINJA): [
        *("formatting with %", "function cycler"),
        *_each("filter", "center random truncate wordcount wordwrap"),
        *_each("method", "index partition rpartition removeprefix removesuffix zfill ljust rjust"),
    ],
}
REJECTED_BY = {name: engines for engines, names in _REJECTED.items() for name in names}

UNREAD_BY_LLAMA_CPP = (
    *("a numeric escape", "a + on a tag", "a recursive loop"),
    *_each("operator", "** //"),
    *_each("tag", "with raw block autoescape"),
)
"""It loads no template that has one of these. The others raise only once they are reached."""
