"""Forking, rewinding, rebuilding and deleting."""

from collections.abc import Mapping, Sequence
from typing import Self

from hutch.core.environments import Details
from hutch.core.records import Step
from hutch.errors import UnmergedWork
from hutch.sdk.environment.review import Review
from hutch.wire.messages.environments import Delete, Fork, Reconfigure, Retitle, Rewind


class Lifecycle(Review):
    def fork(
        self,
        step: int | None = None,
        *,
        name: str | None = None,
        title: str | None = None,
        explanation: str = "",
        temporary: bool = False,
    ) -> Self:
        """A new environment with this one's whole file system, as it is or was after a step."""
        request = self.request(
            Fork,
            step=step,
            name=name,
            taken=self.project.ids_in_use(),
            title=title,
            explanation=explanation,
            temporary=temporary,
        )
        fork = type(self)(self.project, self.call(request).id, self.runner, self.own_caller)
        fork.save_secret_sources(self.secret_sources())
        return fork

    def rewind(self, step: int, *, explanation: str = "") -> Step:
        """Put the whole file system back as it was after a step. This is a step itself."""
        return self.call(self.request(Rewind, step=step, explanation=explanation))

    def configure(
        self,
        *,
        image: str | None = None,
        setup: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        explanation: str = "",
    ) -> Step:
        """Rebuild with another image, set-up or variables. The workspace and the bounds stay."""
        from hutch.client.images.resolve import provide_image

        now = self.inspect()
        changed = image is not None and image != now.config.image
        request = self.request(
            Reconfigure,
            image_name=image if changed else now.config.image,
            image=provide_image(self.project, self.runner, image, chosen_in=self)
            if changed
            else now.image,
            setup=now.config.setup if setup is None else setup,
            variables=now.config.env if env is None else env,
            explanation=explanation,
        )
        return self.call(request)

    def retitle(self, title: str) -> Details:
        """Change the title; the id stays."""
        self.call(self.request(Retitle, title=title))
        return self.inspect()

    def delete(self, *, force: bool = False) -> None:
        """Remove the environment. The records of merged work stay until they are pruned."""
        if not force and self.has_unmerged_work():
            raise UnmergedWork(
                f"environment {self.id} has work that is not merged",
                hint="Merge it first, or delete it with --force.",
            )
        with self.leaving():
            self.call(self.request(Delete))
        self.save_secret_sources(None)
