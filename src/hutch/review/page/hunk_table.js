// A file's hunks as rows, side by side or unified, with the lines between them on request.
/** @import { FileDiff, Hunk, Line, Side } from "./types.js" */
/** @import { FileView } from "./file_view.js" */
import { call } from "./api.js";
import { h } from "./dom.js";
import { isSplit } from "./settings.js";
import { counted } from "./text.js";
import { button, checkbox } from "./widgets.js";

const LINES_AT_ONCE = 40;
const SIGNS = { context: "", added: "+", removed: "−" };

/** @typedef {{element: HTMLElement, line: Line, side: Side, number: number, hunk?: Hunk, ids: string[]}} Cell */

/** @type {WeakMap<Element, Cell>} */
export const cellsByElement = new WeakMap();

/** @param {Line} line */
export function textOf({ spans }) {
  return spans.map(([text]) => text).join("");
}

export class HunkTable {
  /** In the order of the page. @type {Cell[]} */
  cells = [];
  /** @type {Set<Hunk>} */
  #split = new Set();
  /** The lines outside hunks that are shown, by their new number. @type {Set<number>} */
  #revealed = new Set();
  /** @type {Line[]} */
  #whole = [];
  /** @type {{input: HTMLInputElement, block: HTMLElement, ids: string[]}[]} */
  #choices = [];
  /** @type {Line | undefined} */
  #focused;
  #isSplit = false;
  #file;
  #diff;

  /** @param {FileView} file @param {FileDiff} diff */
  constructor(file, diff) {
    this.#file = file;
    this.#diff = diff;
  }

  /** The cell of a line of the old or the new file, if it is drawn. @param {Side} side @param {number} number */
  find(side, number) {
    return this.cells.findLast((cell) => cell.line[side] === number);
  }

  draw() {
    this.#focused = this.cells.find((cell) => cell.element.classList.contains("cursor"))?.line;
    this.cells = [];
    this.#choices = [];
    this.#isSplit = isSplit() && !["added", "deleted"].includes(this.#file.change);
    const table = h("div", `table ${this.#isSplit ? "split" : "unified"} ${this.#file.change}`);
    let next = 1;
    let shift = 0;
    for (const hunk of this.#diff.hunks) {
      const first = hunk.lines.find((line) => line.new)?.new;
      if (first) table.append(...this.#gap(next, first - 1, shift, false));
      table.append(...this.#blocks(hunk));
      for (const line of hunk.lines) {
        shift += { context: 0, added: -1, removed: 1 }[line.kind];
        if (line.new) next = line.new + 1;
      }
    }
    table.append(...this.#gap(next, this.#diff.length, shift, true));
    // Tab stops at one line of each file, from which the arrows go on.
    this.cells.at(0)?.element.setAttribute("tabindex", "0");
    this.showChoice();
    return table;
  }

  restoreFocus() {
    if (document.activeElement !== document.body) return;
    this.cells
      .findLast((cell) => cell.line === this.#focused)
      ?.element.focus({ preventScroll: true });
  }

  showChoice() {
    for (const { input, block, ids } of this.#choices) {
      const chosen = ids.filter((id) => this.#file.isChosen(id)).length;
      input.checked = block.classList.toggle("chosen", chosen === ids.length);
      input.indeterminate = chosen > 0 && !input.checked;
    }
  }

  /** @param {Hunk} hunk */
  split(hunk) {
    if (hunk.parts.length) this.#split.add(hunk);
    this.#file.draw();
  }

  /** @param {number} first @param {number} last */
  async expand(first, last) {
    const { view, index } = this.#file;
    if (!this.#diff.length) return;
    if (!this.#whole.length)
      this.#whole = await call("whole_file", { view: view.opened.id, index });
    for (let at = first; at <= Math.min(last, this.#whole.length); at++) this.#revealed.add(at);
    this.#file.draw();
  }

  /**
   * The unchanged lines from `first` to `last`. Their old numbers are higher by `shift`.
   * @param {number} first @param {number} last @param {number} shift @param {boolean} isEnd
   */
  #gap(first, last, shift, isEnd) {
    if (!this.#diff.length || last < first) return [];
    /** @param {number} from @param {number} to */
    const rows = (from, to) => {
      const lines = this.#whole.slice(from - 1, to);
      lines.forEach((line, at) => (line.old = from + at + shift));
      return h("div", "between", this.#rows(lines, []));
    };
    let [from, to] = [first, last];
    while (from <= to && this.#revealed.has(from)) from++;
    while (from <= to && this.#revealed.has(to)) to--;
    if (from > to) return [rows(first, last)];
    const count = to - from + 1;
    const shown = Math.min(count, LINES_AT_ONCE);
    const label = counted(count, "unchanged line");
    const expand = () =>
      isEnd ? this.expand(from, from + shown - 1) : this.expand(to - shown + 1, to);
    const control = button(`Show ${count > shown ? `${shown} of ` : ""}${label}`, expand, {
      style: "gap",
      icon: "expand",
    });
    return [rows(first, from - 1), control, rows(to + 1, last)];
  }

  /** @param {Hunk} hunk */
  #blocks(hunk) {
    if (!this.#split.has(hunk)) {
      const ids = hunk.parts.length ? hunk.parts : [hunk.id];
      return [this.#block(hunk, hunk.header, hunk.lines, ids)];
    }
    const starts = hunk.lines.flatMap((line, at) => {
      const isStart = line.kind !== "context" && (!at || hunk.lines[at - 1].kind === "context");
      return isStart ? [at] : [];
    });
    return hunk.parts.map((id, at) => {
      const lines = hunk.lines.slice(at && starts[at], starts[at + 1]);
      return this.#block(hunk, `${hunk.header} (${at + 1} of ${starts.length})`, lines, [id]);
    });
  }

  /** @param {Hunk} hunk @param {string} title @param {Line[]} lines @param {string[]} ids */
  #block(hunk, title, lines, ids) {
    const file = this.#file;
    const hasSeveral = this.#diff.hunks.length > 1 || hunk.parts.length > 0;
    const canChoose = file.view.mode === "all" && hunk.id !== "" && hasSeveral;
    const input = checkbox(`Choose the hunk ${title}`, () => file.toggleHunks(ids));
    const split = button("Split", () => this.split(hunk), { style: "quiet", command: "split" });
    const header = h(
      "div",
      lines.length ? "hunk-header" : "hunk-header summary",
      h("span", "name", title),
      canChoose && ids.length > 1 && split,
      canChoose && h("label", "toggle", input, "Choose hunk"),
    );
    const block = h("div", "hunk", header, this.#rows(lines, ids, hunk));
    if (file.view.mode === "all") this.#choices.push({ input, block, ids });
    return block;
  }

  /** @param {Line[]} lines @param {string[]} ids @param {Hunk} [hunk] */
  #rows(lines, ids, hunk) {
    /** @param {Line | undefined} line @param {Side[]} columns */
    const cell = (line, ...columns) => {
      if (!line) return h("div", "filler");
      const side = line.new ? "new" : "old";
      const element = lineElement(line, columns);
      /** @type {Cell} */
      const made = { element, line, side, number: line[side] ?? 0, hunk, ids };
      this.cells.push(made);
      cellsByElement.set(element, made);
      return element;
    };
    if (!this.#isSplit) return lines.map((line) => h("div", "row", cell(line, "old", "new")));
    return paired(lines).map(([left, right]) =>
      h("div", "row", cell(left, "old"), cell(right, "new")),
    );
  }
}

/** Each run of removed lines goes beside the added ones that follow it. @param {Line[]} lines */
function paired(lines) {
  /** @type {(Line | undefined)[][]} */
  const rows = [];
  let free = 0;
  for (const line of lines) {
    if (line.kind === "context") free = rows.push([line, line]);
    else if (line.kind === "removed") rows.push([line, undefined]);
    else (rows[free++] ??= [undefined, undefined])[1] = line;
  }
  return rows;
}

/** @param {Line} line @param {Side[]} columns */
function lineElement(line, columns) {
  const spans = line.spans.map(([text, letter]) => {
    const colour = letter.toLowerCase();
    return h("span", `t-${colour}${colour === letter ? "" : " word"}`, text);
  });
  return h(
    "div",
    { class: `line ${line.kind} in-${columns.at(-1)}`, tabindex: "-1" },
    columns.map((side) => h("span", `number ${side}`, `${line[side] ?? ""}`)),
    h("span", "sign", SIGNS[line.kind]),
    h("span", "code", spans, line.remark && h("span", "remark", line.remark)),
  );
}
