"""Filling a template up to an exact size with a comment that renders as nothing."""

_FILLER = b"~ padding"
_PLAIN_OPENER = b"{#"
_OPENER_AFTER_BRACE = b" {#-"
"""Without its space, `{{#` would open an expression. The `-` strips that space again."""
_OPENER_AFTER_INDENT = b'{{""}}{#'
"""Without its expression, `lstrip_blocks` would strip the indentation before the comment."""
_CLOSER = b"#}"


def pad(template: bytes, size_bytes: int) -> bytes | None:
    """Return `template` in exactly `size_bytes`, or None if no comment fits in the room left."""
    if size_bytes == len(template):
        return template
    # Engines drop one final newline. Before a comment it would no longer be final.
    body, newline = _split_off_newline(template)
    opener = _opener_after(body)
    room = size_bytes - len(template) - len(opener) - len(_CLOSER)
    if room < 1:
        return None
    return body + opener + _FILLER[:room].ljust(room) + _CLOSER + newline


def unpad(stored: bytes) -> bytes:
    """Return the template that `pad` turned into `stored`, or else `stored` itself."""
    body, newline = _split_off_newline(stored)
    before_filler, _, _ = body.rpartition(b"~")
    for opener in (_OPENER_AFTER_BRACE, _OPENER_AFTER_INDENT, _PLAIN_OPENER):
        template = before_filler.removesuffix(opener) + newline
        if before_filler.endswith(opener) and pad(template, len(stored)) == stored:
            return template
    return stored


def _opener_after(body: bytes) -> bytes:
    """Choose a way to open the comment that leaves the rendering of `body` as it is."""
    if body.endswith(b"{"):
        return _OPENER_AFTER_BRACE
    last_line_start = max(body.rfind(b"\n"), body.rfind(b"\r")) + 1
    if body[last_line_start:].decode(errors="replace").isspace():
        return _OPENER_AFTER_INDENT
    return _PLAIN_OPENER


def _split_off_newline(template: bytes) -> tuple[bytes, bytes]:
    """Return a template without its final newline, and that newline, which may be empty."""
    for newline in (b"\r\n", b"\r", b"\n"):
        if template.endswith(newline):
            return template.removesuffix(newline), newline
    return template, b""
