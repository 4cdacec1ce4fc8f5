"""What the screen shows. Text from an environment is never read as markup or escape sequences."""

from rich.text import Text

from hutch.core.environments import Status
from hutch.core.records import Actor, Step, StepKind
from hutch.core.summaries import has_failed, headline
from hutch.core.text import counted, one_line, shortened, without_escapes
from hutch.records.text import render_step
from hutch.sdk.activity import running_output
from hutch.sdk.environment import Environment
from hutch.sdk.listing import Listed
from hutch.sdk.overview import behind_text, notes_on, size_text
from hutch.watch.events import ports_text

COLUMNS = ("Environment", "Status", "Work", "Diff", "Behind", "Check", "Title", "Notes", "Ports")

_MAX_LINES = 2000
_MAX_LINE_LENGTH = 1000
_LOG_LINES = 40
_STATUS_STYLES: dict[Status, str] = {
    "working": "cyan",
    "idle": "dim",
    "finished": "green",
    "paused": "yellow",
    "blocked": "bold red",
    "over budget": "bold red",
}
_WORD_STYLES = {
    **dict.fromkeys(("conflict", "failed"), "bold red"),
    **dict.fromkeys(("stale", "asks"), "yellow"),
    **dict.fromkeys(("empty", "merged", "said", "overlaps"), "dim"),
    "passed": "green",
    "runs": "cyan",
}


def row(env: Listed, tunnels: dict[int, int]) -> list[Text]:
    note = next(iter(notes_on(env)), None)
    return [
        Text.assemble(("! " if env.needs_user else "  ", "bold red"), (one_line(env.id), "bold")),
        Text(f"● {env.status}", _STATUS_STYLES[env.status]),
        _word(env.work or ""),
        Text(size_text(env)),
        Text(behind_text(env)),
        _word(env.check or ""),
        Text(one_line(env.title, 24)),
        Text(one_line(str(note), 23), _WORD_STYLES[note.kind]) if note else Text(),
        Text(ports_text(tunnels)),
    ]


def notes_text(env: Listed | None, tunnels: dict[int, int]) -> Text:
    """What the selected row has no room for."""
    if env is None:
        return Text()
    lines = [Text(one_line(env.title or env.id), "bold")]
    lines += [Text(str(note), _WORD_STYLES[note.kind]) for note in notes_on(env)]
    lines += [Text(f"ports: {ports_text(tunnels)}")] * bool(tunnels)
    return Text("\n").join(lines)


def _word(word: str) -> Text:
    return Text(word, _WORD_STYLES.get(word, ""))


def step_label(step: Step) -> Text:
    style = "red" if has_failed(step) else "yellow" if step.actor == Actor.USER else ""
    label = f"say {step.explanation}" if step.kind == StepKind.MESSAGE else headline(step)
    return Text.assemble((f"{step.step:>3} ", "dim"), (one_line(label, 80), style))


def step_text(step: Step) -> Text:
    return _from_ansi(render_step(step, full=True, color=True))


def running_text(env: Environment, command: str) -> Text:
    output = without_escapes(running_output(env)).splitlines()[-_LOG_LINES:]
    return Text.assemble((f"$ {one_line(command, 200)}", "bold cyan"), "\n", "\n".join(output))


def diff_text(env: Environment) -> Text:
    return _from_ansi(env.diff(color=True) or "No changes.")


def processes_text(env: Environment) -> Text:
    text = Text()
    for process in env.processes():
        ending = "" if process.exit_code is None else f", exit code {process.exit_code}"
        text.append(f"{process.name} ({process.status}{ending})", "bold")
        text.append(f"  {one_line(process.command, 200)}\n", "dim")
        text.append("\n".join(without_escapes(env.logs(process.name)).splitlines()[-_LOG_LINES:]))
        text.append("\n\n")
    return text or Text("Nothing has run in the background.")


def _from_ansi(text: str) -> Text:
    """The only escape sequences in `text` must be Hutch's own colours."""
    lines = text.splitlines()
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"... and {counted(len(lines) - _MAX_LINES, 'more line')}"]
    return Text("\n").join(Text.from_ansi(shortened(line, _MAX_LINE_LENGTH)) for line in lines)
