"""Recognising what a failed download leaves in place of a model or a template."""

from sharp_gguf.errors import FormatError

SNIFF_BYTES = 64


def refuse_impostor(first_bytes: bytes) -> None:
    """Refuse a Git LFS pointer, a web page or a safetensors file, by how it begins."""
    start = first_bytes.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        raise FormatError(
            "is a Git LFS pointer, not the file that it stands for",
            advice="Run `git lfs pull`, or download the file itself.",
        )
    if start.startswith((b"<!doctype html", b"<html")):
        raise FormatError(
            "is an HTML page, not the file that it links to",
            advice="Download the raw file: on huggingface.co, with /resolve/ in place of /blob/.",
        )
    if first_bytes[4:10] == b'\0\0\0\0{"':
        raise FormatError(
            "is a safetensors file, which holds no chat template",
            advice="Give the model's folder, or a GGUF.",
        )
