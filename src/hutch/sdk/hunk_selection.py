"""Turning chosen hunks of a snapshot into the versions of files that an apply hands over."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.file_merges import Version
from hutch.client.git.hunks import with_hunks
from hutch.client.git.merge import Part
from hutch.client.git.trees import Difference, entries_at
from hutch.core.hunks import Hunk, file_id
from hutch.core.text import one_line
from hutch.errors import InvalidInput, NotFound


class HunkSelector:
    def __init__(
        self,
        branch: FetchedBranch,
        changed: Callable[[], Mapping[str, Difference]],
        hunks_of: Callable[[str], list[Hunk]],
    ) -> None:
        self._branch, self._changed, self._hunks_of = branch, changed, hunks_of
        self._made: dict[str, dict[Version, list[Hunk]]] = defaultdict(dict)
        """The versions of each file that earlier choices gave, with their hunks."""

    def parts(self, hunks: Iterable[Hunk | str], except_in: Collection[str]) -> dict[str, Part]:
        branch, parts = self._branch, {}
        wanted = self._by_path(hunks)
        has = self._taken_since([path for path in wanted if path in self._made])
        for path, names in wanted.items():
            every, change = self._hunks_of(path), self._changed()[path]
            known = {each.id: each for hunk in every for each in (hunk, *hunk.split())}
            if unknown := names - known.keys():
                raise self._unknown_error(min(unknown))
            if path in except_in:
                continue
            # Building on an earlier choice spares a merge, which may misplace repeated lines.
            earlier = self._made[path].get(has.get(path), [])
            chosen = [*earlier, *(known[name] for name in names)]
            whole = branch.filters.clean({path: change.new}).get(path, change.new)
            version = with_hunks(branch.repository, Difference(change.old, whole), every, chosen)
            parts[path] = Part(has[path] if earlier else change.old, version, whole)
            if version:
                self._made[path][version] = chosen
        return parts

    def _by_path(self, hunks: Iterable[Hunk | str]) -> dict[str, set[str]]:
        paths, found = {file_id(path): path for path in self._changed()}, defaultdict(set)
        for hunk in (
            hunks if isinstance(hunks, Iterable) and not isinstance(hunks, str) else [hunks]
        ):
            if not isinstance(name := hunk.id if isinstance(hunk, Hunk) else hunk, str):
                raise InvalidInput(f"a hunk is a Hunk or its id, not {type(name).__name__}")
            if not (path := paths.get(name.partition("-")[0])):
                raise self._unknown_error(name)
            found[path].add(name)
        return found

    def _taken_since(self, paths: Collection[str]) -> dict[str, Version]:
        if not paths:
            return {}
        repository = self._branch.repository
        now = self._branch.against(repository.resolve("HEAD"))
        return entries_at(repository, now.working_base, paths)

    def _unknown_error(self, name: str) -> NotFound:
        return NotFound(
            f"these changes of {self._branch.env} have no hunk {one_line(name, 60)}",
            hint="Nothing was changed. Look at the changes again, and choose from their hunks.",
        )
