"""The screen: all environments above; the selected one's steps, output and diff below."""

import asyncio
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import asdict, replace
from rich.text import Text
from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, VerticalScroll
from textual.message import Message
from textual.widgets import DataTable, Footer, OptionList, Static, TabbedContent, TabPane

from hutch.core.environments import Summary
from hutch.core.records import Step
from hutch.core.text import printable
from hutch.errors import Error
from hutch.sdk.environment import Environment
from hutch.sdk.listing import Listed, with_work
from hutch.sdk.project import Project, context_of
from hutch.sdk.watcher import Watcher
from hutch.watch import panes
from hutch.watch.dialogs import ConfirmDialog, InputDialog
from hutch.watch.events import WORK_SECONDS

_MAX_STEPS_LOADED = 200
_TICK_SECONDS = 1.0


class EnvironmentChanged(Message):
    def __init__(self, name: str, summary: Summary | None, tunnels: dict[int, int]) -> None:
        super().__init__()
        self.name = name
        self.summary = summary
        """None once the environment is deleted."""
        self.tunnels = tunnels


class WatchApp(App[None]):
    TITLE = "hutch watch"
    CSS_PATH = "screen.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS = [
        Binding("t", "terminal", "Terminal"),
        Binding("m", "merge", "Merge"),
        Binding("d", "discard", "Discard"),
        Binding("p", "pause", "Pause/resume"),
        Binding("s", "say", "Say"),
        Binding("1", "show('output')", "Output"),
        Binding("2", "show('diff')", "Diff"),
        Binding("3", "show('processes')", "Processes"),
        Binding("q", "quit", "Quit"),
    ]

    def __init__(self, project: Project) -> None:
        super().__init__()
        self._project = project
        self._summaries: dict[str, Summary] = {}
        self._listed: dict[str, Listed] = {}
        self._tunnels: dict[str, dict[int, int]] = {}
        self._notes = Static(id="notes", markup=False)
        self._selected: str | None = None
        self._steps: list[Step] = []
        self._steps_of: str | None = None
        self._stale = asyncio.Event()
        self._table: DataTable[Text] = DataTable(cursor_type="row")
        self._step_list = OptionList()
        self._tabs = TabbedContent()
        self._panes = {name: Static(markup=False) for name in ("output", "diff", "processes")}

    def compose(self) -> ComposeResult:
        self._table.border_title = "Environments"
        self._step_list.border_title = "Steps"
        yield self._table
        yield self._notes
        with Horizontal():
            yield self._step_list
            with self._tabs:
                for name, pane in self._panes.items():
                    with TabPane(name.title(), id=name), VerticalScroll():
                        yield pane
        yield Footer()

    def on_mount(self) -> None:
        for column in panes.COLUMNS:
            self._table.add_column(column, key=column)
        self._watcher = Watcher(context_of(self._project))
        self._forward_changes()
        self._refresh_when_stale()
        self._follow_work()
        self._stale.set()
        self.set_interval(_TICK_SECONDS, self._tick)

    def on_unmount(self) -> None:
        self._watcher.close()

    @work(thread=True)
    def _forward_changes(self) -> None:
        while change := self._watcher.next():
            tunnels = {}
            if change.summary and change.summary.ports:
                with suppress(Error):
                    tunnels = self._environment(change.summary).ports()
            self.post_message(EnvironmentChanged(change.env, change.summary, tunnels))

    def on_environment_changed(self, change: EnvironmentChanged) -> None:
        name, summary = change.name, change.summary
        if summary is None:
            del self._summaries[name], self._listed[name], self._tunnels[name]
            self._table.remove_row(name)
            if self._selected in self._summaries:  # Keep the cursor on the same environment.
                self._table.move_cursor(row=self._table.get_row_index(self._selected))
        else:
            self._summaries[name], self._tunnels[name] = summary, change.tunnels
            self._show_row(summary, self._listed.get(name))
        self._update_selection(refresh=name == self._selected)

    @work
    async def _follow_work(self) -> None:
        while True:
            if summaries := list(self._summaries.values()):
                with suppress(Error, OSError):
                    project = context_of(self._project)
                    for each in await asyncio.to_thread(with_work, project, summaries):
                        if each.id in self._summaries and each != self._listed[each.id]:
                            self._show_row(self._summaries[each.id], each)
                    self._update_selection()
            await asyncio.sleep(WORK_SECONDS if summaries else WORK_SECONDS / 10)

    def _show_row(self, summary: Summary, judged: Listed | None) -> None:
        """`judged` has the state of the work, and may be older than `summary`."""
        name, fields = summary.id, asdict(summary)
        listed = replace(judged, **fields) if judged else Listed(**fields)
        cells = panes.row(listed, self._tunnels[name])
        if name in self._listed:
            for column, cell in zip(panes.COLUMNS, cells, strict=True):
                self._table.update_cell(name, column, cell, update_width=True)
        else:
            self._table.add_row(*cells, key=name)
        self._listed[name] = listed

    def on_data_table_row_highlighted(self) -> None:
        self._update_selection()

    def on_option_list_option_highlighted(self) -> None:
        self._stale.set()

    def on_tabbed_content_tab_activated(self) -> None:
        self._stale.set()

    def _update_selection(self, refresh: bool = False) -> None:
        rows = self._table.ordered_rows
        selected = rows[min(self._table.cursor_row, len(rows) - 1)].key.value if rows else None
        name = selected or ""
        self._notes.update(panes.notes_text(self._listed.get(name), self._tunnels.get(name, {})))
        if refresh or selected != self._selected:
            self._selected = selected
            self._stale.set()

    def _tick(self) -> None:
        """New output is not announced as a change, so it is polled."""
        summary, tab = self._summaries.get(self._selected or ""), self._tabs.active
        if summary and (tab == "processes" or (tab == "output" and summary.running)):
            self._stale.set()

    @work
    async def _refresh_when_stale(self) -> None:
        """Fetches one update at a time, however fast the changes come."""
        while await self._stale.wait():
            self._stale.clear()
            summary, tab = self._summaries.get(self._selected or ""), self._tabs.active or "output"
            try:
                await self._load_steps(summary)
                text = await self._pane_text(summary, tab)
            except Error as error:
                text = Text(printable(str(error)), "red")
            self._panes[tab].update(text)

    async def _load_steps(self, summary: Summary | None) -> None:
        if self._steps_of != (name := summary.id if summary else None):
            self._steps_of, self._steps = name, []
            self._step_list.clear_options()
        if summary is None:
            return
        first = self._steps[-1].step + 1 if self._steps else 0
        if first > summary.step:
            return
        first, env = max(first, summary.step - _MAX_STEPS_LOADED), self._environment(summary)
        steps = await asyncio.to_thread(lambda: list(env.steps(first, summary.step)))
        following = self._is_following()
        self._steps += steps
        self._step_list.add_options(map(panes.step_label, steps))
        if following:
            self._step_list.highlighted = len(self._steps) - 1

    def _is_following(self) -> bool:
        return self._step_list.highlighted in (None, len(self._steps) - 1)

    async def _pane_text(self, summary: Summary | None, tab: str) -> Text:
        if summary is None:
            return Text("There is no environment yet. An agent or `hutch create` makes one.")
        env = self._environment(summary)
        if tab == "output" and summary.running and self._is_following():
            return await asyncio.to_thread(panes.running_text, env, summary.running)
        if tab == "output":
            selected = self._step_list.highlighted
            return Text() if selected is None else panes.step_text(self._steps[selected])
        fetch = panes.diff_text if tab == "diff" else panes.processes_text
        return await asyncio.to_thread(fetch, env)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        needs_selection = action in ("terminal", "merge", "discard", "pause", "say")
        return not needs_selection or self._selected in self._summaries

    def action_show(self, tab: str) -> None:
        self._tabs.active = tab

    def action_terminal(self) -> None:
        with self.suspend():
            argv = [
                sys.executable,
                "-P",
                "-m",
                "hutch",
                "terminal",
                self._selected_environment().id,
            ]
            subprocess.run(argv, cwd=self._project.root)

    @work
    async def action_merge(self) -> None:
        env = self._selected_environment()
        if await self.push_screen_wait(ConfirmDialog(f"Merge {env.id} into your branch?")):
            await self._perform(lambda: _merge(env))

    @work
    async def action_discard(self) -> None:
        env = self._selected_environment()
        if not await self.push_screen_wait(ConfirmDialog(f"Discard {env.id}?")):
            return
        try:
            await asyncio.to_thread(env.delete)
        except Error as error:
            question = printable(f"{error.message}. Discard it anyway?")
            if await self.push_screen_wait(ConfirmDialog(question)):
                await self._perform(lambda: env.delete(force=True), f"Discarded {env.id}.")
        else:
            self.notify(f"Discarded {env.id}.", markup=False)
            self._stale.set()

    @work
    async def action_pause(self) -> None:
        env = self._selected_environment()
        if self._summaries[env.id].status == "paused":
            await self._perform(env.resume, f"Resumed {env.id}.")
        else:
            await self._perform(env.pause, f"Paused {env.id}.")

    @work
    async def action_say(self) -> None:
        env = self._selected_environment()
        if text := await self.push_screen_wait(InputDialog(f"A message for the agent in {env.id}")):
            await self._perform(
                lambda: " ".join(env.say(text).notes) or "The agent gets it with its next result."
            )

    async def _perform(self, action: Callable[[], object], done: str = "") -> None:
        """Shows `done` afterwards, or without it the text that the action returns."""
        try:
            result = await asyncio.to_thread(action)
        except Error as error:
            self.notify(printable(str(error)), severity="error", timeout=15, markup=False)
        else:
            self.notify(done or printable(str(result)), markup=False)
        self._stale.set()

    def _selected_environment(self) -> Environment:
        return self._environment(self._summaries[self._selected or ""])

    def _environment(self, summary: Summary) -> Environment:
        return Environment(self._project, summary.id, summary.runner)


def _merge(env: Environment) -> str:
    result = env.merge()
    return "\n".join([f"Merged {env.id}." if result.commit else "Nothing to merge.", *result.notes])
