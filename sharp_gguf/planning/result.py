"""One model's result in any command that writes, from planned to carried out."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sharp_gguf.errors import SharpError, concerning
from sharp_gguf.families.identity import Identity
from sharp_gguf.planning.options import Run
from sharp_gguf.status import MendStatus
from sharp_gguf.storage.copying import require_space
from sharp_gguf.storage.executor import UNCHANGED, execute
from sharp_gguf.storage.plan import Plan

Status = Literal["planned", "patched", "restored", "unchanged", "skipped", "failed"]


class Example(NamedTuple):
    """The smallest request that one rule fails on, with its prompt before and after the mend."""

    rule: str
    request: Mapping[str, Any]
    before: str
    after: str


@dataclass(frozen=True)
class Result:
    """What a command that writes will do, or has done, to one model."""

    path: str
    status: Status
    """`planned` is what a dry run gives in place of `patched` or `restored`."""
    _: KW_ONLY
    output: Path | None = None
    """The file or folder that is written. For a split set, it is the first shard."""
    previous: Identity | None = None
    """The template that the model held before."""
    template: Identity | None = None
    """The template that it holds afterwards."""
    llama_cpp_parser: str | None = None
    plan: Plan | None = None
    first_plans: tuple[Plan, ...] = ()
    """What has to be done before `plan`."""
    last_plans: tuple[Plan, ...] = ()
    """What is done after `plan`."""
    verified: bool = False
    warnings: tuple[str, ...] = ()
    error: SharpError | None = None
    """Why it was skipped, or failed."""
    mended: tuple[str, ...] | None = None
    """The rules that an overlay mends. None if none was tried."""
    unmended: Mapping[str, str] = field(default_factory=dict)
    """The rules that fail with the overlay too, each with the reason."""
    cured_clients: tuple[str, ...] = ()
    """The clients that were not `ok` with the old template, and that `fix` has made so."""
    tensor_sha256: str | None = None
    """With `verify`, the hash of all that follows the header, in all of a GGUF's shards."""
    published: str | None = None
    """The address of an output that is no file, such as `ollama://NAME:TAG`."""
    notes: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    """The settings that change, as `set` takes them."""
    command: tuple[str, ...] | None = None
    """For a model in a cache: the words that serve it with its mends."""
    examples: tuple[Example, ...] = ()
    mend_status: MendStatus | None = None
    """Whether the mends are in effect, as `fix` reads that back when it is done."""
    listed_as: str | None = None
    """For an installed model, the name that its program shows."""
    address: str | None = None
    """What to type for the model now. It names this model and nothing else."""
    where: str | None = None
    """Where the change is made, if "in place" or the output's name would not say it."""
    relink_note: str | None = None
    """For a change that needs `--relink`: what a user should know before agreeing to it."""
    proven_in: str | None = None
    """The `llama-server` program in which `fix` tried the mends."""

    @property
    def plans(self) -> tuple[Plan, ...]:
        """All of its plans, in the order in which they are carried out."""
        main_plans = (self.plan,) if self.plan else ()
        return (*self.first_plans, *main_plans, *self.last_plans)

    @property
    def has_work(self) -> bool:
        """Whether any of its plans writes or removes anything."""
        return any(plan.work or plan.records for plan in self.plans)


def carry_out(planned: Result, done: Status, run: Run) -> Result:
    """Run the result's `plan`, and give it the status `done`. A dry run only checks for room."""
    plan = planned.plan
    assert plan is not None
    digest = None
    if run.dry_run:
        with concerning(plan.subject, UNCHANGED):
            require_room(planned)
    else:
        digest = execute(
            plan, verify=run.verify, progress=run.progress, before_commit=run.before_commit
        )
    if not planned.has_work:
        return replace(planned, status="unchanged")
    if run.dry_run:
        return planned
    return replace(planned, status=done, verified=run.verify, tensor_sha256=digest)


def require_room(planned: Result) -> None:
    """Refuse a result whose plans, all together, need more space than the disk has."""
    changes = [change for plan in planned.plans for change in plan.changes]
    require_space(changes, planned.plan.if_full if planned.plan else "")
