"""The refs that Hutch keeps in the user's repository. It writes no others."""

import os
from collections.abc import Mapping

from hutch.client.git.repository import Repository
from hutch.core.names import check_name

REMOTE = "hutch"
BRANCHES = f"refs/remotes/{REMOTE}"
RECORDS = "refs/hutch/records"
ARCHIVE = "refs/hutch/kept"


def branch_ref(env: str) -> str:
    return f"{BRANCHES}/{check_name(env)}"


def records_ref(env: str) -> str:
    return f"{RECORDS}/{check_name(env)}"


def applied_ref(env: str) -> str:
    """Records what the user has applied or squashed, since the history does not show that."""
    return f"refs/hutch/taken/{check_name(env)}"


def update_refs(repository: Repository, refs: Mapping[str, str | None]) -> None:
    """Set the refs in one transaction. None deletes a ref."""
    script = "".join(f"update {r} {oid}\n" if oid else f"delete {r}\n" for r, oid in refs.items())
    wait_for_locks = ("-c", "core.filesRefLockTimeout=5000", "-c", "core.packedRefsTimeout=5000")
    repository.run(
        *wait_for_locks, "update-ref", "--no-deref", "--stdin", input=os.fsencode(script)
    )
