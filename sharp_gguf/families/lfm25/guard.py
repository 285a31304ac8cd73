"""Whether llama.cpp would read an LFM2.5 model's replies rightly with a template."""

from itertools import takewhile

from sharp_gguf.families.family import ParserFault
from sharp_gguf.runtimes.llama_parsers import PARSERS

LFM2_TOKENS = ("<|tool_list_start|>", "<|tool_list_end|>")
TOOL_LIST = "List of tools: ["
_TOOL_LIST_WORDS = TOOL_LIST.removesuffix("[")
"""Some of Liquid's own templates print the same prompt, and have the bracket elsewhere."""


def parser_faults(text: str) -> list[ParserFault]:
    """List what in a template's source keeps llama.cpp from using its LFM2.5 parser in full."""
    faults = []
    if TOOL_LIST not in text:
        cost = "llama.cpp will pick another parser" if _TOOL_LIST_WORDS in text else None
        faults.append(ParserFault(f"it lacks `{TOOL_LIST}`", cost))
    if "<think>" not in text:
        cost = "llama.cpp will leave reasoning in the answer"
        faults.append(ParserFault("it lacks `<think>`", cost))
    for token in LFM2_TOKENS:
        if token in text:
            faults.append(ParserFault(f"it holds LFM2's `{token}`"))
    for parser in takewhile(lambda parser: parser.name != "LFM2.5", PARSERS):
        if parser.matches(text):
            faults.append(ParserFault(f"llama.cpp would pick its {parser.name} parser first"))
            break
    return faults


def is_for_lfm2(text: str) -> bool:
    """Tell whether a template lists its tools between LFM2's tokens, which LFM2.5 does not use."""
    return all(token in text for token in LFM2_TOKENS)


def missing_parser_texts(text: str) -> tuple[str, ...]:
    """Return the texts that llama.cpp searches for, and that a template in Liquid's format lacks.

    A template in any other format gets none, because llama.cpp would then misread its replies.
    """
    if is_for_lfm2(text):
        needed = ["<think>"]
    elif _TOOL_LIST_WORDS in text:
        needed = [TOOL_LIST, "<think>"]
    else:
        return ()
    return tuple(wanted for wanted in needed if wanted not in text)
