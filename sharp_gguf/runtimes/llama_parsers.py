"""Which reply parser llama.cpp picks for a template.

It searches the template's source, comments included, and takes the first row that matches.
"""

from functools import lru_cache
from typing import NamedTuple

OTHER = "other"
"""No row matches, so llama.cpp derives a parser by rendering probes."""


class Parser(NamedTuple):
    name: str
    present: tuple[str, ...]
    absent: str | None = None

    def matches(self, text: str) -> bool:
        vetoed = self.absent is not None and self.absent in text
        return not vetoed and all(marker in text for marker in self.present)


PARSERS = (
    Parser("Ministral", ("[SYSTEM_PROMPT]", "[TOOL_CALLS]", "[ARGS]"), "[CALL_ID]"),
    Parser("LLM-jp Harmony", ("chat_format=llm-jp-harmony-v1",)),
    Parser("Harmony XML", ("<|channel|>", "<|constrain|>xml", "rfl:parameter")),
    Parser("GPT-OSS", ("<|channel|>",)),
    Parser("Muse Spark", ("to=commentary", "<|eom|>")),
    Parser("Muse Glimmer", ("<atem:function_calls>", "<|eom|>")),
    Parser("Functionary v3.2", (">>>all", ">>>${recipient}")),
    Parser("Kimi K2", ("<|tool_calls_section_begin|>", "<|tool_call_begin|>")),
    Parser("Kimi K3", ("<|open|>", "<|close|>", "<|end_of_msg|>")),
    Parser("K2 Horizon", ("<|ifm|im_start|>", "<ifm|tool_calls>")),
    Parser("Ling 3.0", ("<role>ASSISTANT</role>", "<arg_key>")),
    Parser("Cohere2 MoE", ("<|START_TEXT|>", "<|START_ACTION|>")),
    Parser("LFM2", ("<|tool_list_start|>", "<|tool_list_end|>")),
    Parser("LFM2.5", ("List of tools: [",), "<|tool_list_start|>"),
    Parser("GigaChat V3", ("<|role_sep|>", "<|message_sep|>"), "<|function_call|>"),
    Parser("MiniMax-M3", ("]<]minimax[>[", "<tool_call>", "<invoke name=")),
    Parser("DeepSeek V3.2 and V4", ("dsml_token", "DSML", "function_calls")),
    Parser("DeepSeek V3.2 and V4", ("dsml_token", "DSML", "tool_calls")),
    Parser("DeepSeek V3.2 and V4", ("\uff5cDSML\uff5c calls>",)),
    Parser("Gemma 4", ("'<|tool_call>call:'",)),
    Parser("MiniCPM5", ("Tool usage guidelines:", '<function name="', '<param name="')),
    Parser("TranslateGemma", ("[source_lang_code]", "[target_lang_code]")),
    Parser(
        "Qwen3-Coder",
        ("<tool_call>", "<function=", "<parameter="),
        "'<tool_call><function=' ~ tool_call.name ~ '>'",
    ),
    Parser("Inkling", ("<|message_user|>", "<|content_image|>")),
)

CALLING_IN_PYTHON = COPYING_REASONING = ("LFM2", "LFM2.5")
"""These read calls as Python. With them, newer builds copy a message's reasoning to `thinking`."""

SEARCHED = (
    *(word for parser in PARSERS for word in (*parser.present, parser.absent) if word),
    # These steer a parser that it has picked or derived.
    *("<think>", "</think>", "reasoning_content", "tool_calls", "enable_thinking"),
)


@lru_cache(maxsize=16)
def llama_cpp_parser(text: str) -> str:
    return next((parser.name for parser in PARSERS if parser.matches(text)), OTHER)
