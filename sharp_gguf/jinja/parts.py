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
