"""The host layer: all that reads the user's machine or writes to it.

None of these runs hooks: a tracked hook may be the agent's.
"""

from hutch.functions.builtin.registration import register, register_method
from hutch.sdk.changes import Changes, MergeResult
from hutch.sdk.environment import Environment

register_method("host", Environment.copy_in, "explanation")
register_method("host", Environment.copy_out, "step")
register_method("host", Environment.merge, "squash message")
register_method("host", Environment.checkout, "branch")


@register("host")
def apply(env: Environment, paths: list[str] | None = None) -> MergeResult:
    """Stage the work, or chosen paths of it, in the user's checkout."""
    return env.apply(paths)


@register("host", "apply")
def apply_changes(changes: Changes, paths: list[str] | None = None) -> MergeResult:
    """Stage the changes, or those of some paths, in the user's checkout."""
    return changes.apply(paths)
