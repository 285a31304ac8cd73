"""Removing transformers' `generation` tags, which some engines cannot parse."""

from collections.abc import Iterator


def without_generation_tags(text: str) -> str:
    """Each tag becomes an empty comment, which treats the white space around it the same way."""
    from jinja2 import TemplateSyntaxError

    try:
        spans = list(_tags(text))
    except TemplateSyntaxError:
        return text  # whoever runs it reports that, with the line
    for start, end in reversed(spans):
        left, right = (mark if mark in "-+" else "" for mark in (text[start + 2], text[end - 3]))
        text = f"{text[:start]}{{#{left} {right}#}}{text[end:]}"
    return text


def _tags(text: str) -> Iterator[tuple[int, int]]:
    """Where each tag starts and ends. The lexer gives no offsets, and leaves out only spaces."""
    from jinja2 import Environment

    source = text.replace("\r", " ")  # the lexer would rewrite these
    offset = start = 0
    words: list[str] = []
    for _, kind, spelt in Environment().lex(source):
        if not (token := spelt.strip()):
            continue
        offset = source.index(token, offset) + len(token)
        if kind == "block_begin":
            start, words = offset - len(token), []
        elif kind == "block_end" and words in (["generation"], ["endgeneration"]):
            yield start, offset
        else:
            words.append(token)
