"""Where the user's checkout stands, for front ends that offer to take work into it."""

from msgspec import Struct

from hutch.client.git.working_tree import Unfinished, branch_name, unfinished_operation
from hutch.sdk.project import Project, context_of


class CheckoutState(Struct, frozen=True):
    branch: str
    """`HEAD` if that is detached."""
    unfinished: Unfinished | None


def checkout_state(project: Project) -> CheckoutState:
    repository = context_of(project).repository
    return CheckoutState(branch_name(repository), unfinished_operation(repository))
