"""This module names the roles, parts and fields that a request can hold."""

SYSTEM_ROLES = ("system", "developer")
TEXTS = ("text", "input_text", "output_text")
PICTURES = ("image", "image_url", "input_image")
FILES = (
    "audio",
    "audio_url",
    "input_audio",
    "video",
    "video_url",
    "input_video",
    "file",
    "input_file",
    "document",
)
ATTACHMENTS = (*PICTURES, *FILES)
THOUGHTS = ("thinking", "reasoning", "redacted_thinking")

REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
"""The names under which a message brings its reasoning, as transformers prefers them."""
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
"""The values of `reasoning_effort` that clients send, from the lowest to the highest."""


def is_attachment(part: object) -> bool:
    """Tell whether a part is a picture or a file, and not a tool's data with a `type` like one."""
    if not isinstance(part, dict) or part.get("type") not in ATTACHMENTS:
        return False
    kind = part["type"]
    if "_" in kind or len(part) == 1:  # no tool calls its data `image_url`, or gives only a type
        return True
    if kind in part or any(part.get(key) for key in ("source", "data", "base64")):
        return True
    url = part.get("url")
    return isinstance(url, str) and (kind != "file" or "base64" in url)
