"""Steps as text for a terminal or a model. Nothing from a record gets through unescaped."""

import shlex
from collections.abc import Iterator, Sequence

from hutch.core import summaries
from hutch.core.output import dropped_marker
from hutch.core.records import FileChange, Step, StepKind
from hutch.core.text import counted, one_line, printable, without_escapes

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"
Line = tuple[str, str]
"""Text, and the terminal style that it gets in colour."""

_INDENT = " " * 5
_WIDEST = 200
_MOST_LINES = 6
_MOST_FILES = 12
_CHANGE_STYLES = {"added": GREEN, "modified": YELLOW, "deleted": RED}
_PATCH_STYLES = {"+": GREEN, "-": RED, "@": CYAN}


def render_step(step: Step, *, full: bool = False, color: bool = False, patch: str = "") -> str:
    """A few lines that end in a newline. With `full`, all that the record holds."""
    first, *rest = _clipped(summaries.headline(step), full) or [""]
    head = _paint(f"{step.step:>3}", YELLOW, color) + "  " + _paint(first, BOLD, color)
    body = [*((f"  {line}", BOLD) for line in rest), *_body(step, full)]
    lines = [head, *(_INDENT + _paint(text, style, color) for text, style in body)]
    if patch:
        lines.append("")
        lines += (_paint(line, _PATCH_STYLES.get(line[:1], ""), color) for line in _lines(patch))
    return "\n".join(lines) + "\n"


def step_line(step: Step, width: int = 100) -> str:
    """A step on one line, with its status if it failed."""
    status = f"  ({one_line(summaries.outcome(step))})" if summaries.has_failed(step) else ""
    return f"{step.step:>3}  {one_line(summaries.headline(step), width)}{status}"


def _body(step: Step, full: bool) -> Iterator[Line]:
    if step.kind != StepKind.UNREADABLE:
        yield from ((line, "") for line in _clipped(step.explanation, full))
        yield one_line(summaries.byline(step)), DIM
    if step.model:
        yield from _quoted("> ", step.model.prompt or "", full)
        yield from _quoted("< ", step.model.reply or "", full)
        for call in step.model.tool_calls:
            yield one_line(f"calls {call.name} {call.arguments}", 0 if full else _WIDEST), CYAN
    yield from ((f"| {line}", "") for line in _output_lines(step, full))
    if summaries.has_failed(step):
        yield summaries.outcome(step), RED
    yield from _listed(step.files if full else step.files[:_MOST_FILES])
    yield from _all_effects(step) if full else _main_effects(step)
    for note in (*summaries.omissions(step), *step.notes):
        yield from ((f"note: {line}", YELLOW) for line in _lines(note))


def _main_effects(step: Step) -> Iterator[Line]:
    if len(step.files) > _MOST_FILES:
        yield f"and {counted(summaries.total(step, 'files') - _MOST_FILES, 'more file')}", DIM
    if len(step.other_files) > 3:
        number = counted(summaries.total(step, "other_files"), "other file")
        yield one_line(f"{number}: {summaries.folder_counts(step)}"), ""
    else:
        yield from _listed(step.other_files)
    if len(step.processes) > 1:
        number = f"{summaries.total(step, 'processes'):,} processes"
        yield one_line(f"{number}: {summaries.program_counts(step)}", 2 * _WIDEST), ""
    for allowed, verb, style in ((True, "reached", CYAN), (False, "refused", RED)):
        if hosts := summaries.hosts(step.network, allowed=allowed):
            listed = summaries.short_list(hosts, 6, is_partial=summaries.is_cut(step, "network"))
            yield one_line(f"{verb} {listed}"), style
    queries = sorted(step.queries, key=lambda query: query.allowed)
    for query in queries[:3]:
        verb, style = ("sql", CYAN) if query.allowed else ("refused sql", RED)
        yield one_line(f"{verb} on {query.database}: {query.sql}", _WIDEST), style
    if len(queries) > 3:
        yield f"and {counted(summaries.total(step, 'queries') - 3, 'more statement')}", DIM


def _all_effects(step: Step) -> Iterator[Line]:
    yield from _listed(step.other_files)
    yield from ((one_line(f"ran {shlex.join(each.argv)}"), "") for each in step.processes)
    for attempt in step.network:
        verb, style = ("reached", CYAN) if attempt.allowed else ("refused", RED)
        yield one_line(f"{verb} {summaries.attempt_text(attempt)}"), style
    for query in step.queries:
        verb, style = ("sql", CYAN) if query.allowed else ("refused sql", RED)
        reason = f" ({query.reason})" if query.reason else ""
        yield one_line(f"{verb} on {query.database}: {query.sql}{reason}"), style


def _listed(changes: Sequence[FileChange]) -> Iterator[Line]:
    for each in changes:
        path = each.path.replace("\n", "\\n")
        yield f"{summaries.MARKS[each.change]} {path}", _CHANGE_STYLES[each.change]


def _quoted(mark: str, text: str, full: bool) -> Iterator[Line]:
    return ((mark + line, "") for line in _clipped(text, full))


def _clipped(text: str, full: bool) -> list[str]:
    lines = _lines(text)
    if full:
        return lines
    if len(lines) > _MOST_LINES + 1:
        lines[_MOST_LINES:] = [_gap(len(lines) - _MOST_LINES)]
    return list(map(_shortened, lines))


def _output_lines(step: Step, full: bool) -> list[str]:
    """The end of the output, after a line that counts the rest."""
    lines = _lines(without_escapes(step.output))
    if full:
        return lines
    if len(lines) > _MOST_LINES + 1:
        shown = lines[-_MOST_LINES:]
        # If the cut's own marker is shown, it accounts for the dropped part.
        if not step.output_dropped or dropped_marker(step.output_dropped) in shown:
            hidden: int | None = len(lines) - _MOST_LINES
        else:
            hidden = step.output_lines and step.output_lines - _MOST_LINES
        lines = [_gap(hidden), *shown]
    return list(map(_shortened, lines))


def _gap(lines: int | None) -> str:
    return "[more lines]" if lines is None else f"[{lines:,} more lines]"


def _shortened(line: str) -> str:
    return line if len(line) <= _WIDEST else line[: _WIDEST - 1] + "…"


def _lines(text: str) -> list[str]:
    return printable(text).rstrip("\n").split("\n") if text.strip() else []


def _paint(text: str, style: str, color: bool) -> str:
    text = printable(text).replace("\n", "\\n")
    return f"\x1b[{style}m{text}\x1b[0m" if color and style else text
