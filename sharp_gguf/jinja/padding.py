"""Filling a template up to an exact size with a comment that renders as nothing."""

_LABEL = b"~ padding"
_AFTER_BRACE, _AFTER_INDENT, _PLAIN = b" {#-", b'{{""}}{#', b"{#"


def pad(template: bytes, size_bytes: int) -> bytes | None:
    """`template` in exactly `size_bytes`, or None if no comment fits in the room that is left."""
    if size_bytes == len(template):
        return template
    # Engines drop one final newline. Behind a comment it would no longer be final.
    body, newline = _split(template)
    if body.endswith(b"{"):
        opener = _AFTER_BRACE  # `{{#` would open an expression
    elif body[max(body.rfind(b"\n"), body.rfind(b"\r")) + 1 :].decode(errors="replace").isspace():
        opener = _AFTER_INDENT  # `lstrip_blocks` would take the indentation from before a comment
    else:
        opener = _PLAIN
    room = size_bytes - len(template) - len(opener) - len(b"#}")
    if room < 1:
        return None
    return body + opener + _LABEL[:room].ljust(room) + b"#}" + newline


def unpad(stored: bytes) -> bytes:
    """The template that `pad` turned into `stored`, or `stored` itself."""
    body, newline = _split(stored)
    before = body[: max(body.rfind(b"~"), 0)]
    for opener in (_AFTER_BRACE, _AFTER_INDENT, _PLAIN):
        template = before.removesuffix(opener) + newline
        if before.endswith(opener) and pad(template, len(stored)) == stored:
            return template
    return stored


def _split(template: bytes) -> tuple[bytes, bytes]:
    newline = next((end for end in (b"\r\n", b"\r", b"\n") if template.endswith(end)), b"")
    return template.removesuffix(newline), newline
