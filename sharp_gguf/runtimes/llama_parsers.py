"""Which reply parser llama.cpp picks for a template.

It searches the template's source, comments included, and takes the first row that matches.
"""

from functools import lru_cache
from typing import NamedTuple

OTHER = "other"
"""This is the name for a parser that llama.cpp derives by rendering, as no row matches."""


class Signature(NamedTuple):
    """The texts by which llama.cpp knows that a template needs one of its parsers."""

    name: str
    present: tuple[str, ...]
    """The source must hold all of these."""
    absent: str | None = None
    """The source must not hold this."""

    def matches(self, text: str) -> bool:
        """Tell whether a template's source has this signature."""
        if self.absent is not None and self.absent in text:
            return False
        return all(marker in text for marker in self.present)


PARSERS = (
    Signature("Ministral", ("[SYSTEM_PROMPT]", "[TOOL_CALLS]", "[ARGS]"), "[CALL_ID]"),
    Signature("LLM-jp Harmony", ("chat_format=llm-jp-harmony-v1",)),
    Signature("Harmony XML", ("<|channel|>", "<|constrain|>xml", "rfl:parameter")),
    Signature("GPT-OSS", ("<|channel|>",)),
    Signature("Muse Spark", ("to=commentary", "<|eom|>")),
    Signature("Muse Glimmer", ("<atem:function_calls>", "<|eom|>")),
    Signature("Functionary v3.2", (">>>all", ">>>${recipient}")),
    Signature("Kimi K2", ("<|tool_calls_section_begin|>", "<|tool_call_begin|>")),
    Signature("Kimi K3", ("<|open|>", "<|close|>", "<|end_of_msg|>")),
    Signature("K2 Horizon", ("<|ifm|im_start|>", "<ifm|tool_calls>")),
    Signature("Ling 3.0", ("<role>ASSISTANT</role>", "<arg_key>")),
    Signature("Cohere2 MoE", ("<|START_TEXT|>", "<|START_ACTION|>")),
    Signature("LFM2", ("<|tool_list_start|>", "<|tool_list_end|>")),
    Signature("LFM2.5", ("List of tools: [",), "<|tool_list_start|>"),
    Signature("GigaChat V3", ("<|role_sep|>", "<|message_sep|>"), "<|function_call|>"),
    Signature("MiniMax-M3", ("]<]minimax[>[", "<tool_call>", "<invoke name=")),
    Signature("DeepSeek V3.2 and V4", ("dsml_token", "DSML", "function_calls")),
    Signature("DeepSeek V3.2 and V4", ("dsml_token", "DSML", "tool_calls")),
    Signature("DeepSeek V3.2 and V4", ("\uff5cDSML\uff5c calls>",)),
    Signature("Gemma 4", ("'<|tool_call>call:'",)),
    Signature("MiniCPM5", ("Tool usage guidelines:", '<function name="', '<param name="')),
    Signature("TranslateGemma", ("[source_lang_code]", "[target_lang_code]")),
    Signature(
        "Qwen3-Coder",
        ("<tool_call>", "<function=", "<parameter="),
        "'<tool_call><function=' ~ tool_call.name ~ '>'",
    ),
    Signature("Inkling", ("<|message_user|>", "<|content_image|>")),
)

CALLING_IN_PYTHON = ("LFM2", "LFM2.5")
"""These parsers read a tool call as Python."""
COPYING_REASONING = ("LFM2", "LFM2.5")
"""With these parsers, newer builds copy a message's reasoning to `thinking`."""

_PICKING = [text for parser in PARSERS for text in (*parser.present, parser.absent) if text]
_STEERING = ("<think>", "</think>", "reasoning_content", "tool_calls", "enable_thinking")
SEARCHED = (*_PICKING, *_STEERING)
"""llama.cpp searches a source for these, to pick a parser and then to set it up."""


@lru_cache(maxsize=16)
def llama_cpp_parser(text: str) -> str:
    """Return the name of the parser that llama.cpp picks for a template's source."""
    return next((parser.name for parser in PARSERS if parser.matches(text)), OTHER)
