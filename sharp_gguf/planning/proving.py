"""Proving a mended template in the user's own `llama-server`, before it is written."""

import os
import shutil
from collections.abc import Mapping

from sharp_gguf.checks.findings import Finding
from sharp_gguf.checks.judging import Judgement, judge
from sharp_gguf.checks.rules import TOKEN_RULES
from sharp_gguf.checks.template import ChatTemplate
from sharp_gguf.errors import RefusedError, StorageError
from sharp_gguf.planning.edits import BuiltTemplate
from sharp_gguf.runtimes.known import runnable

_ABOUT_TOKENS = [rule.id for rule in TOKEN_RULES]


class Prover:
    """A real `llama-server` that has the last word on what a template mends.

    It is false if there is no such program.
    """

    def __init__(self, program: str | os.PathLike[str] | bool) -> None:
        """Find the program. True stands for the one on the PATH, if any, and False for none."""
        self._is_named = not isinstance(program, bool)
        self._judgements: dict[str, Judgement] = {}
        self._program: str | None = None
        if not isinstance(program, bool):
            from sharp_gguf.servers.llama_stub import find_program

            self._program = find_program(program)
        elif program:
            self._program = shutil.which(runnable().program)

    def __bool__(self) -> bool:
        return self._program is not None

    def proven(self, built: BuiltTemplate, before: ChatTemplate) -> BuiltTemplate:
        """Take back the claims that the real engine denies, and refuse a template that harms."""
        program = self._program
        texts = built.default, built.tool_use or built.default
        if not program or texts == before.texts:
            return built
        try:
            failed = self._judge(program, before.with_texts(*texts)).failed
            if failed:
                _refuse_harm(program, built, failed, self._judge(program, before))
        except StorageError as error:
            if self._is_named:
                raise
            return built.with_warnings(
                f"the mends were tried only in our simulation, since {program} {error.cause}"
            )

        # The clients were judged in an imitation, which counts only while the real engine agrees.
        if not failed.keys() <= built.unmended.keys():
            built = built._replace(cured_clients=())
        if built.mended:
            confirmed = tuple(rule for rule in built.mended if rule not in failed)
            built = built._replace(mended=confirmed)
        denied = {rule: f"in {program}, {finding.summary}" for rule, finding in failed.items()}
        return built._replace(unmended={**denied, **built.unmended}, proven_in=program)

    def _judge(self, program: str, template: ChatTemplate) -> Judgement:
        """Run the rules in the real program, once for all the quants that share a template."""
        key = repr((template.texts, template.supplied))
        if key not in self._judgements:
            with template.served_by(program) as real:
                self._judgements[key] = judge([real], _ABOUT_TOKENS)
        return self._judgements[key]


def _refuse_harm(
    program: str, built: BuiltTemplate, failed: Mapping[str, Finding], before: Judgement
) -> None:
    """Refuse a template that fails a rule which passed, or breaks the chat where it should mend."""
    passed_before = {finding.id for finding in before.findings if finding.passed}
    for rule, finding in failed.items():
        is_a_false_cure = finding.breaks_chat_in and rule in (built.mended or ())
        if rule in passed_before or is_a_false_cure:
            cause = f"with the mends, {program} fails `{rule}`: {finding.summary}"
            raise RefusedError(cause, advice="--no-llama-server writes them all the same.")
