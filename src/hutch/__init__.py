"""Hutch gives every coding agent its own container and git branch."""

from hutch.core.version import VERSION

TYPE_CHECKING = False  # Importing `typing` would add a third to a call of `hutch exec`.
if TYPE_CHECKING:
    from hutch import aio as aio
    from hutch import errors as errors
    from hutch.agent.attempts import run_each as run_each
    from hutch.agent.conversation import Conversation as Conversation
    from hutch.agent.conversation import Reply as Reply
    from hutch.agent.detach import detach as detach
    from hutch.agent.inside import run_agent as run_agent
    from hutch.agent.transcript import Listener as Listener
    from hutch.core.checks import Check as Check
    from hutch.core.comments import Comment as Comment
    from hutch.core.config import Config as Config
    from hutch.core.editing import Edit as Edit
    from hutch.core.hunks import Hunk as Hunk
    from hutch.core.records import Step as Step
    from hutch.errors import Error as Error
    from hutch.functions.authoring import deps as deps
    from hutch.functions.authoring import function as function
    from hutch.functions.authoring import stdlib as stdlib
    from hutch.functions.objects import File as File
    from hutch.functions.objects import Model as Model
    from hutch.functions.objects import Service as Service
    from hutch.functions.scope import Output as Output
    from hutch.functions.scope import Scope as Scope
    from hutch.sdk.changes import Changes as Changes
    from hutch.sdk.commands import Result as Result
    from hutch.sdk.compose import read_compose as read_compose
    from hutch.sdk.environment import Environment as Environment
    from hutch.sdk.listing import list_all as list_all
    from hutch.sdk.project import Project as Project
    from hutch.sdk.project import open as open
    from hutch.sdk.runners import Runners as Runners
    from hutch.sdk.scratch import scratch as scratch
    from hutch.sdk.store import Store as Store
    from hutch.tools.definition import Tool as Tool
    from hutch.tools.toolbox import Toolbox as Toolbox
    from hutch.tools.toolbox import ToolResult as ToolResult
    from hutch.wire.messages.files import Entry as Entry
    from hutch.wire.messages.files import FileInfo as FileInfo
    from hutch.wire.messages.files import Match as Match

__version__ = VERSION

# Loaded on first use: the worker and the command line import this package too.
_MODULES = {
    "Changes": "hutch.sdk.changes",
    "Check": "hutch.core.checks",
    "Comment": "hutch.core.comments",
    "Config": "hutch.core.config",
    "Conversation": "hutch.agent.conversation",
    "Edit": "hutch.core.editing",
    "Entry": "hutch.wire.messages.files",
    "Environment": "hutch.sdk.environment",
    "Error": "hutch.errors",
    "File": "hutch.functions.objects",
    "FileInfo": "hutch.wire.messages.files",
    "Hunk": "hutch.core.hunks",
    "Listener": "hutch.agent.transcript",
    "Match": "hutch.wire.messages.files",
    "Model": "hutch.functions.objects",
    "Output": "hutch.functions.scope",
    "Project": "hutch.sdk.project",
    "Reply": "hutch.agent.conversation",
    "Result": "hutch.sdk.commands",
    "Runners": "hutch.sdk.runners",
    "Scope": "hutch.functions.scope",
    "Service": "hutch.functions.objects",
    "Step": "hutch.core.records",
    "Store": "hutch.sdk.store",
    "Tool": "hutch.tools.definition",
    "ToolResult": "hutch.tools.toolbox",
    "Toolbox": "hutch.tools.toolbox",
    "deps": "hutch.functions.authoring",
    "detach": "hutch.agent.detach",
    "function": "hutch.functions.authoring",
    "list_all": "hutch.sdk.listing",
    "open": "hutch.sdk.project",
    "read_compose": "hutch.sdk.compose",
    "run_agent": "hutch.agent.inside",
    "run_each": "hutch.agent.attempts",
    "scratch": "hutch.sdk.scratch",
    "stdlib": "hutch.functions.authoring",
}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in ("aio", "errors"):
            return import_module(f"{__name__}.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'hutch' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)
