"""What a module imports from `hutch`, for editors and type checkers.

In the module's container these names come from `modules/guest.py`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from hutch.errors import Unavailable

F = TypeVar("F", bound=Callable[..., object])


def function(code: F) -> F:
    """Make a module's function available to the shell, to agents and to other modules."""
    return code


class _Namespace:
    def __getattr__(self, name: str) -> "_Namespace":
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *_: object, **__: object) -> Any:
        raise Unavailable(
            "`deps` and `stdlib` work only in a module that Hutch runs",
            hint="Call the function from `hutch shell`.",
        )


deps: Any = _Namespace()
"""The functions of the dependencies: `deps.check(env)`, or `deps.lint.check(env)`."""

stdlib: Any = _Namespace()
"""The standard library: `stdlib.model(env)`, `stdlib.python.test(env)`."""
