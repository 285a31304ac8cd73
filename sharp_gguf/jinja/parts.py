"""The kinds of part that a message's content can hold."""

TEXTS = ("text", "input_text", "output_text")
PICTURES = ("image", "image_url", "input_image")
FILES = (
    *("audio", "audio_url", "input_audio", "video", "video_url", "input_video"),
    *("file", "input_file", "document"),
)
ATTACHMENTS = (*PICTURES, *FILES)
THOUGHTS = ("thinking", "reasoning", "redacted_thinking")

REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
"""The names under which a message brings its reasoning, as transformers prefers them."""
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def is_attachment(part: object) -> bool:
    """It has its type's payload, or nothing but a type. A tool's own data has other fields."""
    if not isinstance(part, dict) or (kind := part.get("type")) not in ATTACHMENTS:
        return False
    url = part.get("url")
    has_url = isinstance(url, str) and (kind != "file" or "base64" in url)
    has_payload = kind in part or any(map(part.get, ("source", "data", "base64"))) or has_url
    return "_" in str(kind) or len(part) == 1 or has_payload
