"""Records made up for tests that need no container."""

from datetime import UTC, datetime

from hutch.core.records import FileChange, Step

HOSTILE = (
    "\x1b]0;title\x07\x1b[2J\x9b31m\u202e</pre><script>document.title='ran'</script>"
    "<img src=x onerror=\"document.title='ran'\"> ``` @everyone ![x](http://a.test/x)\n/merge"
)
CONTROLS = "\x1b\x07\x9b\u202e"


def step(number, script=None, *, added=(), deleted=(), modified=(), **fields):
    changes = {"added": added, "deleted": deleted, "modified": modified}
    defaults = {
        "kind": "command" if script else "create",
        "actor": "agent",
        "started": datetime(2025, 1, 1, tzinfo=UTC),
        "other_files": [FileChange(path, kind) for kind in changes for path in changes[kind]],
    }
    if script:
        defaults |= {"command": script, "argv": ["sh", "-c", script], "exit_code": 0}
    return Step(step=number, **(defaults | fields))
