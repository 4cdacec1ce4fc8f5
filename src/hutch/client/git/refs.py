"""The refs that Hutch keeps in the user's repository. It writes no others."""

import os
from collections.abc import Mapping

from hutch.client.git.repository import Repository
from hutch.core.names import check_name

REMOTE = "hutch"
BRANCHES = f"refs/remotes/{REMOTE}"
RECORDS = "refs/hutch/records"
ARCHIVE = "refs/hutch/kept"
APPLIED = "refs/hutch/taken"

WAIT_FOR_LOCKS = (
    *("-c", "core.filesRefLockTimeout=5000"),
    *("-c", "core.packedRefsTimeout=5000"),
)


def branch_ref(env: str) -> str:
    return f"{BRANCHES}/{check_name(env)}"


def records_ref(env: str) -> str:
    return f"{RECORDS}/{check_name(env)}"


def applied_ref(env: str) -> str:
    """Holds what the user was last given. `receipts` says what that is used for."""
    return f"{APPLIED}/{check_name(env)}"


def proposed_refs(env: str) -> str:
    """The folder with a ref for each commit that `pr` has pushed."""
    return f"refs/hutch/proposed/{check_name(env)}"


def update_refs(repository: Repository, refs: Mapping[str, str | None]) -> None:
    """Set the refs in one transaction. None deletes a ref."""
    script = "".join(f"update {r} {oid}\n" if oid else f"delete {r}\n" for r, oid in refs.items())
    repository.run(
        *WAIT_FOR_LOCKS, "update-ref", "--no-deref", "--stdin", input=os.fsencode(script)
    )
