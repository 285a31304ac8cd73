"""Seeded requests that are well formed, but varied. No mend may change their prompts.

Nothing here comes from the product. Which of them a template renders rightly, `traffic` judges.
"""

import itertools
import random

from tests.support.traffic import marks

HABITS = (
    *("plain", "spread calls", "late results", "own fields", "lists of data"),
    *("many fields", "many arguments", "large schemas"),
)


class Agent:
    def __init__(self, seed, habit, served):
        self.rng, self.habit, self.served = random.Random(seed), habit, served
        self._numbers = itertools.count(1)
        self.thinks = self.rng.random() < 0.4
        count = 100 if habit == "many arguments" else self.rng.randint(1, 3)
        self.fields = ["query", *(f"field{number}" for number in range(1, count))]
        self.tools = [self._tool() for _ in range(self.rng.randint(1, 3))]

    def mark(self):
        return f"w{next(self._numbers):04}x"

    def request(self):
        messages = [self._say("system")] * (self.rng.random() < 0.5)
        for left in reversed(range(self.rng.randint(1, 2))):
            messages.append(self._say("user"))
            for _ in range(self.rng.randint(0 if left else 1, 2)):
                messages += self._round()
            messages += [self._say("assistant")] * bool(left)
        return {"messages": messages, "tools": self.tools}

    def _say(self, role, **fields):
        if self.habit == "many fields":
            fields |= {f"extra_{number}": number for number in range(40)}
        return {"role": role, "content": f"Say {self.mark()}.", **fields}

    def _call(self):
        arguments = {name: self.mark() if name == "query" else 7 for name in self.fields}
        function = {"name": self.rng.choice(self.tools)["function"]["name"], "arguments": arguments}
        return {"id": f"id{next(self._numbers):07}", "type": "function", "function": function}

    def _turn(self, *calls):
        thought = {"reasoning_content": f"Hm, {self.mark()}."} if self.thinks else {}
        return self._say("assistant", tool_calls=list(calls), **thought) | {"content": ""}

    def _result(self, call):
        result = self._say("tool", tool_call_id=call["id"], name=call["function"]["name"])
        if self.habit == "lists of data" and not self.served:
            kinds = self.rng.sample(["file", "image", "folder", "audio", "text", "document"], 3)
            result["content"] = [{"type": kind, "path": self.mark(), "size": 3} for kind in kinds]
        return result

    def _round(self):
        first, second = self._call(), self._call()
        if self.habit == "spread calls":
            return [self._turn(first), self._turn(second), *map(self._result, (first, second))]
        if self.habit == "late results":
            third = self._call()
            early = [self._turn(first, second), self._result(first)]
            return [*early, self._turn(third), self._result(second), self._result(third)]
        if self.habit == "own fields" and not self.served:
            responses = [{"name": first["function"]["name"], "response": {"text": self.mark()}}]
            return [self._turn(first) | {"tool_responses": responses, "tool_plan": self.mark()}]
        calls = [first, second][: self.rng.randint(1, 2)]
        return [self._turn(*calls), *map(self._result, calls)]

    def _tool(self):
        def described(kind, **more):
            return {"type": kind, "description": self.mark(), **more}

        fields = {
            name: described("string" if name == "query" else "integer") for name in self.fields
        }
        if self.habit == "large schemas":
            inner = {f"leaf{number}": described("string") for number in range(120)}
            fields |= {f"option{number}": described("boolean") for number in range(110)}
            fields["nested"] = described("object", properties=inner, required=["leaf0"])
        schema = {"type": "object", "properties": fields, "required": ["query"]}
        function = {"name": f"do_{self.mark()}", "description": self.mark(), "parameters": schema}
        return {"type": "function", "function": function}


def requests(seed, count, served):
    habits = zip(range(count), itertools.cycle(HABITS))
    return [Agent(f"{seed} {number}", habit, served).request() for number, habit in habits]


def is_changed(judge, request, before, after):
    """Whether a prompt that was right is now another. It was not right if it lacked a text, had a
    call in no turn, or printed one tool's name with another's result."""
    if before == after or judge.verdict(request, before) != "whole":
        return False
    messages = request["messages"]
    is_wrong = judge.has_a_call_in_no_turn(messages, before) or _misnames(messages, before)
    return not (is_wrong or set(marks(after)) - set(marks(before)))


def _misnames(messages, prompt):
    """It looks only where a tool's name is the last mark before a result."""
    for result in (message for message in messages if message["role"] == "tool"):
        *_, last = marks(prompt.partition(marks(result["content"])[0])[0])
        if f"do_{last}" in prompt and f"do_{last}" != result["name"]:
            return True
    return False
