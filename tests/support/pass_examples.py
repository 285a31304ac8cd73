"""The example with which each pass of the overlay opens, read into requests."""

import json
import re

from scripts.environment import ROOT

PASSES = sorted((ROOT / "templates" / "overlay").glob("*.jinja"))
_DECODER = json.JSONDecoder()


def example_in(path):
    """The text behind `with`, if any, and the template's variables before and after the pass."""
    opening = path.read_text("utf-8").partition("-#}")[0]
    lines = dict(re.findall(r"(?m)^ +(with|before|after): +(.*?) *$", opening))
    return lines.get("with"), _variables(lines["before"]), _variables(lines["after"])


def _variables(line):
    """From a line such as `user "a", assistant "" f#1({"a": 1}), tool "4" #1, tools=null`."""
    variables = holder = {"messages": []}
    while line := line.lstrip():
        if line.startswith(","):
            holder, line = variables, line[1:]
        elif found := re.match(r"(\w+)=", line):
            holder[found[1]], line = _value(line[found.end() :])
        elif found := re.match(r"(\w+)#(\w+)\(", line):
            line = line[found.end() :]
            arguments, line = ({}, line) if line.startswith(")") else _value(line)
            function = {"name": found[1], "arguments": arguments}
            call = {"id": found[2], "type": "function", "function": function}
            holder["tool_calls"], line = [*holder.get("tool_calls", ()), call], line[1:]
        elif found := re.match(r"#(\w+)", line):
            holder["tool_call_id"], line = found[1], line[found.end() :]
        else:
            role, _, line = line.partition(" ")
            content, line = _value(line)
            holder = {"role": role, "content": content}
            variables["messages"].append(holder)
    return variables


def _value(text):
    value, end = _DECODER.raw_decode(text)
    return value, text[end:]
