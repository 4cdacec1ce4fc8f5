"""The modules that a registry can reach, and the containers that they run in."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from hutch.errors import Error
from hutch.functions.function import Context, Description, Function
from hutch.functions.modules import sources
from hutch.functions.modules.process import ModuleFailed, ModuleProcess, guest_program
from hutch.functions.modules.sources import Source
from hutch.functions.scope import Layer
from hutch.util.files import save_file

if TYPE_CHECKING:
    from hutch.functions.registry import Registry

WARM_SECONDS = 60
"""An unused container ends after this, so that an idle worker can leave."""


class Offer(NamedTuple):
    """The functions of one module, or why it has none."""

    source: Source | None
    functions: tuple[Function, ...] = ()
    problem: Error | None = None

    def mentions(self, name: str) -> bool:
        files = self.source.files.values() if self.source else ()
        return any(f"def {name}(".encode() in code for code in files)


class Library:
    """Sources are read afresh for each lookup, so that an edit takes effect at once."""

    def __init__(self, registry: "Registry") -> None:
        self._registry = registry
        self._offers: dict[tuple[Layer, str], Offer] = {}
        self._idle: dict[ModuleProcess, threading.Timer] = {}
        self._lock = threading.Lock()

    def sources(self, layer: Layer) -> Iterable[Source]:
        project, given = self._registry.project, self._registry.scope.modules
        if layer in ("stdlib", "host"):
            return sources.shipped() if layer == "stdlib" else ()
        if given is not None:
            return (source for source in given if source.layer == layer)
        return sources.own_module(project) if layer == "object" else sources.dependencies(project)

    def offers(self, layer: Layer, wanted: Callable[[str], bool] = lambda _: True) -> list[Offer]:
        return [self._offer(source) for source in self.sources(layer) if wanted(source.name)]

    def close(self) -> None:
        for process in list(self._idle):
            self._retire(process)

    def _offer(self, source: Source) -> Offer:
        if source.problem:
            return Offer(source, problem=ModuleFailed(source.problem[0], hint=source.problem[1]))
        kept = self._offers.get((source.layer, source.name))
        if kept and kept.source == source:
            return kept
        try:
            functions = tuple(
                Function(each, source.layer, partial(self._call, source, each), source.name)
                for each in self._describe(source)
            )
            offer = Offer(source, functions)
        except ModuleFailed as error:
            offer = Offer(source, problem=error)
        except Error as error:  # The worker's trouble may pass, so it is not kept.
            return Offer(source, problem=error)
        self._offers[source.layer, source.name] = offer
        return offer

    def _describe(self, source: Source) -> list[Description]:
        """Kept on disk, so that listing and completing need no container the next time."""
        key = hashlib.sha256(guest_program() + source.digest().encode()).hexdigest()
        file = self._registry.project.home / "modules" / f"{key}.json"
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(file.read_bytes(), type=list[Description])
        with self._process(source) as process:
            descriptions = process.describe()
        with suppress(OSError):
            save_file(file, msgspec.json.encode(descriptions))
        return descriptions

    def _call(
        self, source: Source, function: Description, context: Context, given: dict[str, Any]
    ) -> object:
        with self._process(source) as process:
            return process.call(function, given, context)

    @contextmanager
    def _process(self, source: Source) -> Iterator[ModuleProcess]:
        """One that is idle, else a new one: calls may nest, and may run side by side."""
        with self._lock:
            process = next((p for p in self._idle if p.source == source and p.ready), None)
            if process:
                self._idle.pop(process).cancel()
        process = process or self._start(source)
        try:
            yield process
        finally:
            if process.ready:
                timer = threading.Timer(WARM_SECONDS, self._retire, [process])
                timer.daemon = True
                with self._lock:
                    self._idle[process] = timer
                timer.start()
            else:
                process.close()

    def _start(self, source: Source) -> ModuleProcess:
        env, project = self._registry.env, self._registry.project
        if env:
            return ModuleProcess(env.connection, source, env.inspect().config.limits)
        config = project.config()
        runner = project.workers.place(config.runner)
        return ModuleProcess(project.workers.connection(runner), source, config.limits)

    def _retire(self, process: ModuleProcess) -> None:
        with self._lock:
            timer = self._idle.pop(process, None)
        if timer:
            timer.cancel()
            process.close()
