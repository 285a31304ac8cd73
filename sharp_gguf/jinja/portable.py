"""Other spellings of a template's source, for engines that reject or misread the usual ones."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from sharp_gguf.jinja.constructs import KEYWORDS
from sharp_gguf.jinja.jumps import delayed_jumps
from sharp_gguf.jinja.tokens import (
    Replacement,
    Token,
    arguments_after,
    replaced,
    tokens_of,
    triples,
)

UNSET = "sharp_unset"
"""A variable that is never defined, which is how a template can write an undefined value."""

# Splitting a template into tokens is slow, so these patterns first tell whether it is worth it.
_MAY_NEED_HOOKS = r"[\w\])]\.\d|\bmacro\b"
_MAY_NEED_RESPELLING = (
    rf"{_MAY_NEED_HOOKS}|[a-z] +-\d|\b(continue|break|selectattr|rejectattr|min|max)\b"
)

_VALUE_FOR_TEST = {"defined": UNSET, "undefined": UNSET, "none": "none"}
_OPPOSITE_FILTER = {"selectattr": "rejectattr", "rejectattr": "selectattr"}
_AS_SORT = {"min": "sort | first", "max": "sort(reverse=true) | first"}

_Parameters = Mapping[str, Sequence[Token]]
"""A macro's parameters in their order, each with the tokens of its default, if it has one."""


def without_generation_tags(text: str) -> str:
    """Turn each `generation` tag into an empty comment that strips the same white space."""
    comments = []
    for opening, name, closing in triples(tokens_of(text)):
        is_a_tag = opening.kind == "block_begin" and closing.kind == "block_end"
        if is_a_tag and name.text in ("generation", "endgeneration"):
            comment = "{#" + _space_control(opening) + " " + _space_control(closing) + "#}"
            comments.append(Replacement(opening.start, closing.end, comment))
    return replaced(text, comments)


def _space_control(delimiter: Token) -> str:
    """Return the `-` or `+` by which a tag's delimiter controls the white space beside it."""
    return delimiter.text.strip("{%}")


@lru_cache(maxsize=16)
def for_llama_cpp(text: str) -> str:
    """Respell what llama.cpp rejects or misreads. Jinja2 renders the same, from the same lines."""
    if not re.search(_MAY_NEED_RESPELLING, text):
        return text
    tokens = tokens_of(text)
    replacements = [
        *_dotted_indexes(tokens, "[{}]"),
        *_missing_arguments(tokens, UNSET, repeat_defaults=True),
        *_attribute_tests(tokens),
        *delayed_jumps(tokens),
        *_negative_numbers(tokens),
        *_min_and_max(tokens),
    ]
    return replaced(text, replacements)


def with_hooks(text: str, index_format: str, missing_value: str) -> str:
    """Respell each `list.0` by `index_format`, and pass `missing_value` for omitted arguments.

    Neither can be told from the syntax tree, so our imitation of llama.cpp marks them this way.
    """
    if not re.search(_MAY_NEED_HOOKS, text):
        return text
    tokens = tokens_of(text)
    replacements = [
        *_dotted_indexes(tokens, index_format),
        *_missing_arguments(tokens, missing_value, repeat_defaults=False),
    ]
    return replaced(text, replacements)


def _dotted_indexes(tokens: Sequence[Token], index_format: str) -> Iterator[Replacement]:
    """Respell the `.0` of `list.0`. The format gets the number, and whether it follows another."""
    for before, dot, number in triples(tokens):
        if number.kind == "integer" and dot.is_operator("."):
            follows_an_index = before.kind == "integer"
            index = index_format.format(number.text, follows_an_index)
            yield Replacement(dot.start, number.end, index)


def _negative_numbers(tokens: Sequence[Token]) -> Iterator[Replacement]:
    """Turn `else -1` into `else (-1)`, since llama.cpp takes the sign for a subtraction."""
    for word, sign, number in triples(tokens):
        follows_a_keyword = word.kind == "name" and word.text in KEYWORDS
        if follows_a_keyword and sign.text == "-" and number.kind == "integer":
            yield Replacement(sign.start, number.end, f"(-{number.text})")


def _min_and_max(tokens: Sequence[Token]) -> Iterator[Replacement]:
    """Spell `| min` and `| max` with `sort`, which is stable: the first of equals still wins."""
    for index, (bar, name, following) in enumerate(triples(tokens)):
        if name.text not in _AS_SORT or not bar.is_operator("|"):
            continue
        if following.text != "(":
            yield Replacement(name.start, name.end, _AS_SORT[name.text])
        elif index + 3 < len(tokens) and tokens[index + 3].text == ")":
            yield Replacement(name.start, tokens[index + 3].end, _AS_SORT[name.text])


def _attribute_tests(tokens: Sequence[Token]) -> Iterator[Replacement]:
    """Turn `selectattr('a', 'none')` into `selectattr('a', 'in', [none])`, and its like.

    llama.cpp misreads a test that has no value to compare with.
    """
    for index, name in enumerate(tokens[:-1]):
        if name.kind != "name" or name.text not in _OPPOSITE_FILTER:
            continue
        arguments = arguments_after(tokens, index + 1)
        if len(arguments) != 2 or len(arguments[1]) != 1:
            continue
        (test,) = arguments[1]
        test_name = test.text[1:-1]
        if test.kind != "string" or test_name not in _VALUE_FOR_TEST:
            continue
        if test_name == "defined":  # to select what is defined is to reject what is unset
            yield Replacement(name.start, name.end, _OPPOSITE_FILTER[name.text])
        yield Replacement(test.start, test.end, f"'in', [{_VALUE_FOR_TEST[test_name]}]")


def _missing_arguments(
    tokens: Sequence[Token], missing_value: str, *, repeat_defaults: bool
) -> Iterator[Replacement]:
    """Add to each call of a macro the arguments that llama.cpp cannot do without.

    Those are the parameters that have no default, which get `missing_value`. With
    `repeat_defaults`, they are also the ones that a call skips by naming a later one.
    """
    brackets = [index for index in range(2, len(tokens)) if tokens[index].is_operator("(")]
    macros = {
        tokens[bracket - 1].text: _parameters(tokens, bracket)
        for bracket in brackets
        if tokens[bracket - 2].text == "macro"
    }
    for bracket in brackets:
        before, name = tokens[bracket - 2].text, tokens[bracket - 1].text
        if name not in macros or before in ("macro", ".", "|"):
            continue
        arguments = arguments_after(tokens, bracket)
        added = []
        for parameter in _omitted(macros[name], arguments, with_skipped=repeat_defaults):
            default = " ".join(token.text for token in macros[name][parameter])
            added.append(f"{parameter}={default or missing_value}")
        if added and arguments:
            end = arguments[-1][-1].end
            yield Replacement(end, end, ", " + ", ".join(added))
        elif added:
            end = tokens[bracket].end
            yield Replacement(end, end, ", ".join(added))


def _parameters(tokens: Sequence[Token], bracket_index: int) -> _Parameters:
    """Read the parameters of a macro's definition, each of which is `name` or `name=default`."""
    return {
        parameter[0].text: parameter[2:] for parameter in arguments_after(tokens, bracket_index)
    }


def _omitted(
    parameters: _Parameters, arguments: Sequence[Sequence[Token]], *, with_skipped: bool
) -> list[str]:
    """Return the parameters that a call leaves out and needs to be given, in their order."""
    if any(argument[0].text in ("*", "**") for argument in arguments):
        return []  # what those hold is known only when the template runs
    named = {
        argument[0].text for argument in arguments if len(argument) > 1 and argument[1].text == "="
    }
    positional_count = len(arguments) - len(named)
    remaining = list(parameters)[positional_count:]
    omitted = []
    for index, parameter in enumerate(remaining):
        default = parameters[parameter]
        # A default that reads another parameter would mean something else at the call.
        if parameter in named or any(token.text in parameters for token in default):
            continue
        is_skipped = not named.isdisjoint(remaining[index + 1 :])
        if not default or (with_skipped and is_skipped):
            omitted.append(parameter)
    return omitted
