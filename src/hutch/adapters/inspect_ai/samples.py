"""The environments of this process's samples. They share a scratch project, and so its caches."""

from collections import defaultdict
from typing import Any

import anyio

import hutch.aio
from hutch.errors import NotFound


class Samples:
    """The project opens with the first sample. Hutch removes it if the process dies."""

    def __init__(self) -> None:
        self._opening = anyio.Lock()
        self._project: hutch.aio.Project | None = None
        self._live = 0
        self._image_locks: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._image_ids: dict[str, str] = {}

    async def create(self, title: str, config: dict[str, Any]) -> hutch.aio.Environment:
        image = repr((config.get("image"), config.get("runner")))
        self._live += 1
        try:
            async with self._opening:
                project = self._project = self._project or await hutch.aio.scratch()
            # The first sample builds or pulls the image, and the others wait for it.
            async with self._image_locks[image]:
                if not (image_id := self._image_ids.get(image)):
                    env = await project.create(title, config=config)
                    self._image_ids[image] = (await env.inspect()).image
                    return env
            return await project.create(title, config=config, image_id=image_id)
        except BaseException:
            self._live -= 1
            raise

    async def delete(self, env: hutch.aio.Environment) -> None:
        try:
            await env.delete(force=True)
        except NotFound:
            pass
        finally:
            self._live -= 1

    async def end_task(self) -> None:
        """A Dockerfile may change before the next task. Other tasks may still be running."""
        self._image_ids.clear()
        if self._project and not self._live:
            project, self._project = self._project, None
            await project.close()
