"""Whether llama.cpp would read an LFM2.5 model's replies rightly with a template."""

from itertools import takewhile

from sharp_gguf.runtimes.llama_parsers import PARSERS

LFM2_TOKENS = ("<|tool_list_start|>", "<|tool_list_end|>")
TOOL_LIST = "List of tools: ["
_THINK = "<think>"


def guard_problems(text: str) -> tuple[str, ...]:
    """Why llama.cpp would misread the replies, if it would."""
    problems = [f"it lacks `{marker}`" for marker in (TOOL_LIST, _THINK) if marker not in text]
    problems += [f"it holds LFM2's `{token}`" for token in LFM2_TOKENS if token in text]
    earlier = takewhile(lambda parser: parser.name != "LFM2.5", PARSERS)
    if first := next((parser for parser in earlier if parser.matches(text)), None):
        problems.append(f"llama.cpp would pick its {first.name} parser first")
    return tuple(problems)


def excusable(text: str) -> dict[str, str]:
    """The problems that Liquid's own templates have had too, each with what it costs."""
    costs = {f"it lacks `{_THINK}`": "llama.cpp will not take reasoning out of a reply"}
    if TOOL_LIST.removesuffix("[") in text:
        costs[f"it lacks `{TOOL_LIST}`"] = "older builds of llama.cpp will pick another parser"
    return {problem: costs[problem] for problem in guard_problems(text) if problem in costs}
