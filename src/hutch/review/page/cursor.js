// The line that has the focus, the lines selected with it, and what can be done with them.
/** @import { Commands } from "./types.js" */
/** @import { DiffView } from "./diff_view.js" */
/** @import { FileView } from "./file_view.js" */
/** @import { Cell } from "./hunk_table.js" */
import { call } from "./api.js";
import { toast } from "./dialogs.js";
import { all, closest, h } from "./dom.js";
import { cellsByElement } from "./hunk_table.js";
import { go } from "./route.js";
import { button } from "./widgets.js";

export class Cursor {
  /** @type {Cell | undefined} */
  #cell;
  /** The other end of the selection. @type {Cell | undefined} */
  #anchor;
  /** Moves to the line under the pointer, so that lines need no buttons of their own. */
  #tools = h("span", "tools");
  #view;
  #scroller;

  /** @param {DiffView} view @param {HTMLElement} scroller */
  constructor(view, scroller) {
    this.#view = view;
    this.#scroller = scroller;
    const pointed = () => cellAt(this.#tools);
    const comment = button("Comment", () => this.#comment(pointed()), {
      style: "primary icon-only",
      icon: "comment",
      command: "comment",
    });
    const blame = button("The step that wrote this", () => this.#blame(pointed()), {
      style: "icon-only",
      icon: "step",
      command: "blame",
    });
    comment.tabIndex = blame.tabIndex = -1;
    this.#tools.append(comment, blame);

    scroller.addEventListener("pointerover", ({ target }) => {
      const cell = cellAt(target);
      if (!cell || cell === pointed()) return;
      comment.hidden = !this.#takesComments(cell);
      blame.hidden = cell.side === "old";
      cell.element.querySelector(".sign")?.prepend(this.#tools);
    });
    scroller.addEventListener("mousedown", (event) => {
      const cell = cellAt(event.target);
      if (!cell) return;
      if (closest(event.target, ".tools")) return event.preventDefault();
      // Side by side, selected text stays on the side where it began.
      scroller.dataset.selecting = cell.element.classList.contains("in-old") ? "old" : "new";
      if (!closest(event.target, ".number")) return this.#place(cell, false);
      event.preventDefault();
      this.#place(cell, event.shiftKey);
      cell.element.focus({ preventScroll: true });
    });
    scroller.addEventListener("focusin", ({ target }) => {
      const cell = cellAt(target);
      if (cell && cell !== this.#cell) this.#place(cell, false);
    });
  }

  /** Returns whether there was a line to go back to. */
  resume() {
    const cell = this.#inFile(this.#view.current);
    cell?.element.focus();
    return Boolean(cell);
  }

  /** @returns {Commands} */
  commands() {
    const file = this.#view.current;
    const cell = this.#inFile(file);
    /** @param {(cell: Cell) => unknown} action */
    const onLine = (action) => () =>
      cell ? action(cell) : toast("First go to a line, with j or n.");
    return {
      nextLine: () => this.#move(1, false),
      previousLine: () => this.#move(-1, false),
      extendDown: () => this.#move(1, true),
      extendUp: () => this.#move(-1, true),
      oldSide: () => this.#focus(cellAt(cell?.element.previousElementSibling)),
      newSide: () => this.#focus(cellAt(cell?.element.nextElementSibling)),
      nextHunk: () => this.#travel(1, hunkStarts),
      previousHunk: () => this.#travel(-1, hunkStarts),
      comment: onLine((it) => this.#comment(it)),
      blame: onLine((it) => this.#blame(it)),
      chooseHunk: onLine((it) => it.hunk && file?.toggleHunks(it.ids)),
      split: onLine((it) => it.hunk && file?.table?.split(it.hunk)),
    };
  }

  /** @param {FileView | undefined} file */
  #inFile(file) {
    return this.#cell && file?.element.contains(this.#cell.element) ? this.#cell : undefined;
  }

  /** One stop for each row, on the side that the cursor is on. @param {number} by @param {boolean} extend */
  #move(by, extend) {
    const isLeft = this.#cell?.element.classList.contains("in-old");
    /** @param {Cell} cell */
    const isStop = ({ element }) =>
      !cellAt(isLeft ? element.previousElementSibling : element.nextElementSibling);
    return this.#travel(by, (cells) => cells.filter(isStop), extend);
  }

  /** @param {number} by @param {(cells: Cell[]) => Cell[]} stops */
  async #travel(by, stops, extend = false) {
    let file = this.#view.current;
    for (let from = this.#inFile(file); file; file = this.#view.neighbour(file, by)) {
      if (file.needsLoading || !file.table) await file.load();
      const cells = (!file.isFolded && file.table?.cells) || [];
      const at = from ? cells.indexOf(from) : -1;
      const ahead = new Set(at < 0 ? cells : by > 0 ? cells.slice(at + 1) : cells.slice(0, at));
      const row = from?.element.parentElement;
      const found = stops(cells).filter((it) => ahead.has(it) && it.element.parentElement !== row);
      if (found.length) return this.#focus(found.at(by > 0 ? 0 : -1), extend);
      if (extend) return;
      // A file that has only a summary must not slip by.
      const isNew = file !== this.#view.current && !file.isFolded;
      if (isNew && !cells.length) return this.#view.goTo(file);
      from = undefined;
    }
  }

  /** @param {Cell | undefined} cell */
  #focus(cell, extend = false) {
    if (!cell) return;
    this.#place(cell, extend);
    cell.element.focus({ preventScroll: true });
    cell.element.scrollIntoView({ block: "nearest" });
  }

  /** @param {Cell} cell @param {boolean} extend */
  #place(cell, extend) {
    for (const each of all(this.#scroller, ".line.cursor, .line.selected")) {
      each.classList.remove("cursor", "selected");
    }
    const file = this.#view.fileAt(cell.element);
    if (!extend || !this.#inFile(file)) this.#anchor = cell;
    this.#cell = cell;
    cell.element.classList.add("cursor");
    if (cell === this.#anchor) return;
    for (const each of this.#selection(cell).cells) each.element.classList.add("selected");
  }

  /** The selection if it holds `cell`, and otherwise that line. @param {Cell} cell */
  #selection(cell) {
    const every = this.#view.fileAt(cell.element)?.table?.cells ?? [];
    const ends = [this.#anchor, this.#cell].map((each) => (each ? every.indexOf(each) : -1));
    const between = ends.includes(-1) ? [] : every.slice(Math.min(...ends), Math.max(...ends) + 1);
    const chosen = between.includes(cell) ? between : [cell];
    const isOld = [chosen[0], chosen[chosen.length - 1]].some((it) => it.side === "old");
    /** @type {"old" | "new"} */
    const side = isOld && (cell.side === "old" || cell.element.matches(".in-old")) ? "old" : "new";
    // A comment quotes its lines, so a selection ends where lines are not drawn.
    const numbers = new Set(chosen.map((each) => each.line[side]));
    let [first, last] = [cell.line[side] ?? 0, cell.line[side] ?? 0];
    while (numbers.has(first - 1)) first--;
    while (numbers.has(last + 1)) last++;
    const isWithin = (/** @type {number | null} */ it) => it && first <= it && it <= last;
    return { side, cells: chosen.filter((each) => isWithin(each.line[side])) };
  }

  /** @param {Cell} cell */
  #takesComments({ side }) {
    return this.#view.mode === "all" || (this.#view.mode === "since" && side === "new");
  }

  /** @param {Cell | undefined} cell */
  #comment(cell) {
    if (!cell) return;
    if (!this.#takesComments(cell)) return toast("This line takes comments under All changes.");
    const { side, cells } = this.#selection(cell);
    this.#view.fileAt(cell.element)?.comments.start(side, [...new Set(cells.map((it) => it.line))]);
    this.#place(cell, false);
  }

  /** @param {Cell | undefined} cell */
  async #blame(cell) {
    const { opened, writer } = this.#view;
    const file = cell && this.#view.fileAt(cell.element);
    if (!cell || !file) return;
    if (cell.side === "old") return toast("Only a line of the new file leads to a step.");
    const step = await call("blame", { view: opened.id, index: file.index, line: cell.number });
    if (step === null) toast("No step wrote this line. It is from your own commits.");
    else go(writer, "steps", step);
  }
}

/** @param {EventTarget | null | undefined} target */
function cellAt(target) {
  const element = closest(target ?? null, ".line");
  return element ? cellsByElement.get(element) : undefined;
}

/** The first changed line of each hunk, on the new side if it has one there. @param {Cell[]} cells */
function hunkStarts(cells) {
  const hunks = Map.groupBy(
    cells.filter((cell) => cell.line.kind !== "context"),
    (cell) => cell.ids,
  );
  return [...hunks.values()].map(([first]) => cellAt(first.element.nextElementSibling) ?? first);
}
