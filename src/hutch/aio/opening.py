"""Opening a project, with `await` or with `async with`."""

from collections.abc import Callable, Generator
from functools import partial, wraps
from typing import Any, ParamSpec

from hutch.aio.calls import in_thread
from hutch.aio.objects import Project
from hutch.sdk.project import Project as BlockingProject
from hutch.sdk.project import open as open_blocking
from hutch.sdk.scratch import scratch as scratch_blocking

P = ParamSpec("P")


class Opening:
    """Gives a `Project`. `async with` also closes it."""

    def __init__(self, open_project: Callable[[], BlockingProject]) -> None:
        self._open_project = open_project

    def __await__(self) -> Generator[Any, None, Project]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Project:
        self._project = Project(await in_thread(self._open, lambda project: project.close()))
        return self._project

    async def __aexit__(self, *_: object) -> None:
        await self._project.close()

    def _open(self) -> BlockingProject:
        project = self._open_project()
        _ = project.id, project.caller  # The first use runs git, which would block the loop.
        return project


def _opening(function: Callable[P, BlockingProject]) -> Callable[P, Opening]:
    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Opening:
        return Opening(partial(function, *args, **kwargs))

    return wrapper


open = _opening(open_blocking)
scratch = _opening(scratch_blocking)
