"""Whether llama.cpp would read an LFM2.5 model's replies rightly with a template."""

from itertools import takewhile

from sharp_gguf.families.family import ParserFault
from sharp_gguf.runtimes.llama_parsers import PARSERS

LFM2_TOKENS = ("<|tool_list_start|>", "<|tool_list_end|>")
TOOL_LIST = "List of tools: ["


def problems(text: str) -> list[ParserFault]:
    found = []
    if TOOL_LIST not in text:
        nearly = TOOL_LIST.removesuffix("[") in text
        cost = "llama.cpp will pick another parser" if nearly else None
        found.append(ParserFault(f"it lacks `{TOOL_LIST}`", cost))
    if "<think>" not in text:
        found.append(
            ParserFault("it lacks `<think>`", "llama.cpp will leave reasoning in the answer")
        )
    found += [ParserFault(f"it holds LFM2's `{token}`") for token in LFM2_TOKENS if token in text]
    earlier = takewhile(lambda parser: parser.name != "LFM2.5", PARSERS)
    if first := next((parser for parser in earlier if parser.matches(text)), None):
        found.append(ParserFault(f"llama.cpp would pick its {first.name} parser first"))
    return found


def marks(text: str) -> tuple[str, ...]:
    """Some of Liquid's own templates list their tools in the usual way, and lack a sign of that."""
    is_lfm2 = all(token in text for token in LFM2_TOKENS)
    if not (is_lfm2 or TOOL_LIST.removesuffix("[") in text):
        return ()
    return tuple(
        mark for mark in (*([] if is_lfm2 else [TOOL_LIST]), "<think>") if mark not in text
    )
