"""Reviewing an environment's work."""

from hutch.core.checks import Check
from hutch.core.records import Step
from hutch.errors import Error, NotFound
from hutch.functions.builtin.registration import register, register_method
from hutch.functions.function import Context
from hutch.sdk.changes import ChangedFile, Changes
from hutch.sdk.environment import Environment

register_method("object", Environment.log)
register_method("object", Environment.log_text, "patch first")
register_method("object", Environment.diff, "stat")
register_method("object", Environment.changes)
register_method("object", Changes.read, on="Changes")
register_method("stdlib", Environment.sync, "ref rebase explanation")


@register("object")
def sync(
    context: Context,
    env: Environment,
    ref: str | None = None,
    rebase: bool = False,
    explanation: str = "",
) -> list[Step]:
    """Bring in the user's newer commits. Naming a ref needs the `stdlib` layer."""
    if ref is not None:
        context.scope.require("stdlib", "`sync` from a ref")
    return env.sync(ref, rebase=rebase, explanation=explanation)


@register("object")
def diff(changes: Changes, paths: list[str] | None = None, stat: bool = False) -> str:
    """The changes, or those of some paths, as a unified diff."""
    return changes.diff(paths, stat=stat)


@register("object")
def files(changes: Changes) -> list[ChangedFile]:
    """The changed files, and whether the user has changed them too."""
    return changes.files


@register("stdlib")
def check(env: Environment) -> list[Check]:
    """Run the checks of the user's config on what a merge would land. All must pass."""
    if not (checks := env.check()):
        raise NotFound("there are no checks", hint="Add [checks] to .hutch/config.toml.")
    reasons = [
        f"the check {each.name} could not run: {each.problem}"
        if each.problem
        else f"the check {each.name} failed:\n{each.output}"
        for each in checks
        if not each.passed
    ]
    if reasons:
        raise Error("\n".join(reasons))
    return checks
