"""The screen: all environments above; the chosen one's steps, output and diff below."""

import asyncio
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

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
from hutch.sdk.project import Project
from hutch.sdk.watcher import Watcher
from hutch.watch import panes
from hutch.watch.dialogs import Ask, Confirm
from hutch.wire.messages.environments import Changed

_NEWEST_STEPS = 200
_TICK_SECONDS = 1.0


class Heard(Message):
    def __init__(self, change: Changed, tunnels: dict[int, int]) -> None:
        super().__init__()
        self.change = change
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
        self._chosen: str | None = None
        self._steps: list[Step] = []
        self._steps_of: str | None = None
        self._stale = asyncio.Event()
        self._table: DataTable[Text] = DataTable(cursor_type="row")
        self._list = OptionList()
        self._tabs = TabbedContent()
        self._panes = {name: Static(markup=False) for name in ("output", "diff", "processes")}

    def compose(self) -> ComposeResult:
        self._table.border_title = "Environments"
        self._list.border_title = "Steps"
        yield self._table
        with Horizontal():
            yield self._list
            with self._tabs:
                for name, pane in self._panes.items():
                    with TabPane(name.title(), id=name), VerticalScroll():
                        yield pane
        yield Footer()

    def on_mount(self) -> None:
        for column in panes.COLUMNS:
            self._table.add_column(column, key=column)
        self._watcher = Watcher(self._project)
        self._listen()
        self._keep_current()
        self._stale.set()
        self.set_interval(_TICK_SECONDS, self._tick)

    def on_unmount(self) -> None:
        self._watcher.close()

    @work(thread=True)
    def _listen(self) -> None:
        while change := self._watcher.next():
            tunnels = {}
            if change.summary and change.summary.ports:
                with suppress(Error):
                    tunnels = self._environment(change.summary).ports()
            self.post_message(Heard(change, tunnels))

    def on_heard(self, heard: Heard) -> None:
        name, summary = heard.change.env, heard.change.summary
        known = self._summaries.pop(name, None)
        if summary is None:
            self._table.remove_row(name)
            if self._chosen in self._summaries:  # The keys must go on meaning the same one.
                self._table.move_cursor(row=self._table.get_row_index(self._chosen))
        elif known is None:
            self._table.add_row(*panes.row(summary, heard.tunnels), key=name)
        else:
            for column, cell in zip(panes.COLUMNS, panes.row(summary, heard.tunnels), strict=True):
                self._table.update_cell(name, column, cell, update_width=True)
        if summary:
            self._summaries[name] = summary
        self._choose(refresh=name == self._chosen)

    def on_data_table_row_highlighted(self) -> None:
        self._choose()

    def on_option_list_option_highlighted(self) -> None:
        self._stale.set()

    def on_tabbed_content_tab_activated(self) -> None:
        self._stale.set()

    def _choose(self, refresh: bool = False) -> None:
        rows = self._table.ordered_rows
        chosen = rows[min(self._table.cursor_row, len(rows) - 1)].key.value if rows else None
        if refresh or chosen != self._chosen:
            self._chosen = chosen
            self._stale.set()

    def _tick(self) -> None:
        """Output arrives without a change being announced."""
        summary, tab = self._summaries.get(self._chosen or ""), self._tabs.active
        if summary and (tab == "processes" or (tab == "output" and summary.running)):
            self._stale.set()

    @work
    async def _keep_current(self) -> None:
        """One fetch at a time, however fast the changes come."""
        while await self._stale.wait():
            self._stale.clear()
            summary, tab = self._summaries.get(self._chosen or ""), self._tabs.active or "output"
            try:
                await self._load_steps(summary)
                text = await self._pane_text(summary, tab)
            except Error as error:
                text = Text(printable(str(error)), "red")
            self._panes[tab].update(text)

    async def _load_steps(self, summary: Summary | None) -> None:
        if self._steps_of != (name := summary.id if summary else None):
            self._steps_of, self._steps = name, []
            self._list.clear_options()
        if summary is None:
            return
        first = self._steps[-1].step + 1 if self._steps else 0
        if first > summary.step:
            return
        first, env = max(first, summary.step - _NEWEST_STEPS), self._environment(summary)
        steps = await asyncio.to_thread(lambda: list(env.steps(first, summary.step)))
        following = self._is_following()
        self._steps += steps
        self._list.add_options(map(panes.step_label, steps))
        if following:
            self._list.highlighted = len(self._steps) - 1

    def _is_following(self) -> bool:
        return self._list.highlighted in (None, len(self._steps) - 1)

    async def _pane_text(self, summary: Summary | None, tab: str) -> Text:
        if summary is None:
            return Text("There is no environment yet. An agent or `hutch create` makes one.")
        env = self._environment(summary)
        if tab == "output" and summary.running and self._is_following():
            return await asyncio.to_thread(panes.running_text, env, summary.running)
        if tab == "output":
            chosen = self._list.highlighted
            return Text() if chosen is None else panes.step_text(self._steps[chosen])
        fetch = panes.diff_text if tab == "diff" else panes.processes_text
        return await asyncio.to_thread(fetch, env)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        needs_one = action in ("terminal", "merge", "discard", "pause", "say")
        return not needs_one or self._chosen in self._summaries

    def action_show(self, tab: str) -> None:
        self._tabs.active = tab

    def action_terminal(self) -> None:
        with self.suspend():
            argv = [sys.executable, "-P", "-m", "hutch", "terminal", self._current().id]
            subprocess.run(argv, cwd=self._project.repository.root)

    @work
    async def action_merge(self) -> None:
        env = self._current()
        if await self.push_screen_wait(Confirm(f"Merge {env.id} into your branch?")):
            await self._do(lambda: _merge(env))

    @work
    async def action_discard(self) -> None:
        env = self._current()
        question = f"Discard {env.id}? Work that you have not merged is lost."
        if await self.push_screen_wait(Confirm(question)):
            await self._do(lambda: env.delete(force=True), f"Discarded {env.id}.")

    @work
    async def action_pause(self) -> None:
        env = self._current()
        if self._summaries[env.id].status == "paused":
            await self._do(env.resume, f"Resumed {env.id}.")
        else:
            await self._do(env.pause, f"Paused {env.id}.")

    @work
    async def action_say(self) -> None:
        env = self._current()
        if text := await self.push_screen_wait(Ask(f"A message for the agent in {env.id}")):
            await self._do(lambda: env.say(text), "The agent gets it with its next result.")

    async def _do(self, action: Callable[[], object], done: str = "") -> None:
        """Without `done`, the action itself returns what to tell."""
        try:
            said = await asyncio.to_thread(action)
        except Error as error:
            self.notify(printable(str(error)), severity="error", timeout=15, markup=False)
        else:
            self.notify(done or printable(str(said)), markup=False)
        self._stale.set()

    def _current(self) -> Environment:
        return self._environment(self._summaries[self._chosen or ""])

    def _environment(self, summary: Summary) -> Environment:
        return Environment(self._project, summary.id, summary.runner)


def _merge(env: Environment) -> str:
    taken = env.merge()
    return "\n".join([f"Merged {env.id}." if taken.commit else "Nothing to merge.", *taken.notes])
