"""Proving a mended template in the user's own `llama-server`, before it is written."""

import os
import shutil

from sharp_gguf.checks.judging import Judgement, judge
from sharp_gguf.checks.rules import TOKEN_RULES
from sharp_gguf.checks.template import ChatTemplate
from sharp_gguf.errors import RefusedError, StorageError
from sharp_gguf.planning.options import BuiltTemplate
from sharp_gguf.runtimes.known import runnable

_ABOUT_TOKENS = [rule.id for rule in TOKEN_RULES]


class Prover:
    def __init__(self, program: str | os.PathLike[str] | bool) -> None:
        """True stands for the one on the PATH, if there is one, and False for none."""
        self._is_named = not isinstance(program, bool)
        self._program = shutil.which(runnable().program) if program is True else None
        self._judged: dict[str, Judgement] = {}
        if not isinstance(program, bool):
            from sharp_gguf.servers.llama_stub import find_program

            self._program = find_program(program)

    def __bool__(self) -> bool:
        return self._program is not None

    def proven(self, built: BuiltTemplate, before: ChatTemplate) -> BuiltTemplate:
        """Without the claims that the real engine denies. It refuses a template that does harm."""
        texts = built.default, built.tool_use or built.default
        if not self._program or texts == before.texts:
            return built
        try:
            failed = self._judge(self._program, before.with_texts(*texts)).failed
            was = self._judge(self._program, before) if failed else Judgement([], {})
        except StorageError as error:
            if self._is_named:
                raise
            warning = (
                f"the mends were tried only in our simulation, since {self._program} {error.cause}"
            )
            return built._replace(warnings=(*built.warnings, warning))
        passed = {finding.id for finding in was.findings if finding.passed}
        for rule, finding in failed.items():
            if rule in passed or (finding.breaks_chat_in and rule in (built.mended or ())):
                cause = f"with the mends, {self._program} fails `{rule}`: {finding.summary}"
                raise RefusedError(cause, advice="--no-llama-server writes them all the same.")
        left = {rule: f"in {self._program}, {finding.summary}" for rule, finding in failed.items()}
        # The clients were judged in an imitation, which counts only while the real engine agrees.
        agrees = failed.keys() <= built.unmended.keys()
        return built._replace(
            cured_clients=built.cured_clients if agrees else (),
            mended=built.mended and tuple(rule for rule in built.mended if rule not in failed),
            unmended={**left, **built.unmended},
            proven_in=self._program,
        )

    def _judge(self, program: str, template: ChatTemplate) -> Judgement:
        """The quants of one model share the result."""
        key = repr((template.texts, template.supplied))
        if key not in self._judged:
            with template.served_by(program) as real:
                self._judged[key] = judge([real], _ABOUT_TOKENS)
        return self._judged[key]
