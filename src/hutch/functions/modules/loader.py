"""The modules that a registry can reach, and the containers that they run in."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec

from hutch.errors import Error
from hutch.functions.function import Context, Function
from hutch.functions.modules import sources
from hutch.functions.modules.process import ModuleFailed, ModuleProcess, guest_program
from hutch.functions.scope import Layer, ModuleSource
from hutch.functions.state import CallerState
from hutch.functions.types import Description
from hutch.sdk.environment import connection_of
from hutch.sdk.project import context_of
from hutch.util.files import write_atomically

WARM_SECONDS = 60
"""An unused container ends after this, so that an idle worker can exit."""


class LoadedModule(NamedTuple):
    """The functions of one module, or why it has none."""

    source: ModuleSource | None
    """None for the built-in functions."""
    functions: tuple[Function, ...] = ()
    problem: Error | None = None

    def defines(self, name: str) -> bool:
        """Judged from the text, so that it works for a module that failed to load."""
        files = self.source.files.values() if self.source else ()
        return any(f"def {name}(".encode() in code for code in files)


class ModuleLoader:
    """Sources are read afresh for each lookup, so that an edit takes effect at once."""

    def __init__(self, state: CallerState) -> None:
        self._state = state
        self._loaded: dict[tuple[Layer, str], LoadedModule] = {}
        self._idle: dict[ModuleProcess, threading.Timer] = {}
        self._lock = threading.Lock()

    def sources(self, layer: Layer) -> Iterable[ModuleSource]:
        project, given = self._state.project, self._state.scope.modules
        if layer in ("stdlib", "host"):
            return sources.shipped() if layer == "stdlib" else ()
        if given is not None:
            return (source for source in given if source.layer == layer)
        return (
            sources.project_module(project) if layer == "object" else sources.dependencies(project)
        )

    def load(
        self, layer: Layer, wanted: Callable[[str], bool] = lambda _: True
    ) -> list[LoadedModule]:
        return [self._load(source) for source in self.sources(layer) if wanted(source.name)]

    def close(self) -> None:
        for process in list(self._idle):
            self._close_idle(process)

    def _load(self, source: ModuleSource) -> LoadedModule:
        if source.problem:
            return LoadedModule(
                source, problem=ModuleFailed(source.problem[0], hint=source.problem[1])
            )
        cached = self._loaded.get((source.layer, source.name))
        if cached and cached.source == source:
            return cached
        try:
            functions = tuple(
                Function(each, source.layer, partial(self._call, source, each), source.name)
                for each in self._describe(source)
            )
            module = LoadedModule(source, functions)
        except ModuleFailed as error:
            module = LoadedModule(source, problem=error)
        except Error as error:  # A worker's error may be temporary, so it is not cached.
            return LoadedModule(source, problem=error)
        self._loaded[source.layer, source.name] = module
        return module

    def _describe(self, source: ModuleSource) -> list[Description]:
        """Cached on disk, so that listing and completing need no container the next time."""
        code = msgspec.msgpack.encode((source.origin, source.files))
        key = hashlib.sha256(guest_program() + code).hexdigest()
        file = self._state.project.home / "modules" / f"{key}.json"
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(file.read_bytes(), type=list[Description])
        with self._process(source) as process:
            descriptions = process.describe()
        with suppress(OSError):
            write_atomically(file, msgspec.json.encode(descriptions), parents=True)
        return descriptions

    def _call(
        self, source: ModuleSource, function: Description, context: Context, given: dict[str, Any]
    ) -> object:
        with self._process(source) as process:
            return process.call(function, given, context)

    @contextmanager
    def _process(self, source: ModuleSource) -> Iterator[ModuleProcess]:
        """An idle process, or else a new one: calls may nest, and may run concurrently."""
        with self._lock:
            process = next((p for p in self._idle if p.source == source and p.ready), None)
            if process:
                self._idle.pop(process).cancel()
        process = process or self._start(source)
        try:
            yield process
        finally:
            if process.ready:
                timer = threading.Timer(WARM_SECONDS, self._close_idle, [process])
                timer.daemon = True
                with self._lock:
                    self._idle[process] = timer
                timer.start()
            else:
                process.close()

    def _start(self, source: ModuleSource) -> ModuleProcess:
        env, project = self._state.env, self._state.project
        if env:
            return ModuleProcess(connection_of(env).worker, source, env.inspect().config.limits)
        config = project.config()
        runner = context_of(project).workers.place(config.runner)
        return ModuleProcess(context_of(project).workers.connection(runner), source, config.limits)

    def _close_idle(self, process: ModuleProcess) -> None:
        with self._lock:
            timer = self._idle.pop(process, None)
        if timer:
            timer.cancel()
            process.close()
