// One file of a diff: its heading, its marks, and what is chosen of it.
/** @import { Choice, FileDiff, Picture } from "./types.js" */
/** @import { DiffView } from "./diff_view.js" */
import { call } from "./api.js";
import { choiceOf, unitsOf } from "./choices.js";
import { Comments } from "./comments.js";
import { fill, h } from "./dom.js";
import { HunkTable } from "./hunk_table.js";
import { pathText } from "./text.js";
import { button, changeMark, checkbox, failureBox, lineCounts, loading } from "./widgets.js";

export class FileView {
  /** Its classes tell the list of files whether this one is seen or has drafts. */
  status = h("span", "status");
  isFolded = false;
  /** @type {HunkTable | undefined} */
  table;
  #body = h("div", "body", loading());
  #tags = h("span", "tags");
  #counts = h("span");
  #changed = h("span", { class: "badge warn", hidden: true }, "changed since you saw it");
  #fold;
  #seen;
  #chosen;
  #version;
  /** @type {FileDiff | undefined} */
  #diff;
  /** @type {Promise<void> | undefined} */
  #loading;

  /** @param {DiffView} view @param {number} index */
  constructor(view, index) {
    const [path, oldPath, change, version] = view.opened.files[index];
    this.view = view;
    this.index = index;
    this.path = path;
    this.change = change;
    this.#version = version;
    this.comments = new Comments(this);
    this.#fold = button(`Fold ${path}`, () => this.fold(!this.isFolded), {
      style: "quiet icon-only fold",
      icon: "chevron",
    });
    this.#fold.ariaExpanded = "true";
    this.#seen = checkbox(`Seen ${path}`, () => this.toggleSeen());
    this.#chosen = checkbox(`Choose ${path}`, () => this.toggleChosen());
    const cut = path.lastIndexOf("/") + 1;
    const title = h(
      "h2",
      "",
      h("span", "hint", oldPath && `${pathText(oldPath)} → `, pathText(path.slice(0, cut))),
      pathText(path.slice(cut)),
    );
    const header = h(
      "header",
      "",
      [this.#fold, changeMark(change), title, this.#counts, this.#tags, this.#changed],
      h("span", "spacer"),
      h(
        "span",
        "toggles",
        view.mode === "all" && h("label", "toggle", this.#chosen, "Choose"),
        view.mode !== "read" && h("label", "toggle", this.#seen, "Seen"),
      ),
    );
    const attributes = { class: "file", tabindex: "-1", "aria-label": path };
    this.element = h("article", attributes, header, this.#body);
    this.refresh();
  }

  get needsLoading() {
    return !this.#loading && !this.isFolded;
  }

  get #choice() {
    return this.view.review.notes.chosen.get(this.path);
  }

  /** Never fails: the file shows the failure. */
  load() {
    return this.isFolded ? Promise.resolve() : (this.#loading ??= this.#fetch(false));
  }

  /** Follows the notes, and the comments that were sent. */
  refresh() {
    if (this.view.mode === "read") return;
    const { notes } = this.view.review;
    const seen = notes.seen.get(this.path);
    const isSeen = seen === this.#version;
    this.#changed.hidden = !seen || isSeen;
    if (isSeen !== this.status.classList.contains("seen")) {
      this.#seen.checked = this.status.classList.toggle("seen", isSeen);
      this.fold(isSeen);
    }
    this.status.classList.toggle("drafts", this.comments.hasDrafts);
    this.#chosen.checked = Boolean(this.#choice?.is_whole);
    this.#chosen.indeterminate = this.#choice?.is_whole === false;
    if (this.#diff) this.comments.place();
  }

  /** @param {boolean} isFolded */
  fold(isFolded) {
    const hadFocus = this.#body.contains(document.activeElement);
    this.isFolded = this.#body.hidden = isFolded;
    this.#fold.ariaExpanded = `${!isFolded}`;
    if (hadFocus && isFolded) this.element.focus();
    if (isFolded && this === this.view.current) this.element.scrollIntoView({ block: "nearest" });
    if (this.element.isConnected) this.load();
  }

  /** Returns whether it is seen now. */
  toggleSeen() {
    if (this.view.mode === "read") return false;
    const { notes } = this.view.review;
    const isSeen = notes.seen.get(this.path) !== this.#version;
    notes.edit({ seen: { [this.path]: isSeen ? this.#version : null } });
    return isSeen;
  }

  toggleChosen() {
    const whole = { version: this.#version, is_whole: true, hunks: [], count: 0 };
    this.#setChoice(this.#choice?.is_whole ? null : whole);
  }

  /** @param {string[]} ids Of hunks that have no parts, and of parts. */
  toggleHunks(ids) {
    const every = this.#diff?.hunks.flatMap(unitsOf) ?? [];
    const isOn = !ids.every((id) => this.isChosen(id));
    const hunks = every.filter((id) => (ids.includes(id) ? isOn : this.isChosen(id)));
    this.#setChoice(choiceOf(this.#version, this.#diff, hunks));
  }

  /** @param {string} id */
  isChosen(id) {
    const choice = this.#choice;
    return Boolean(choice && (choice.is_whole || choice.hunks.includes(id)));
  }

  async expandAll() {
    this.fold(false);
    await this.load();
    if (this.#diff?.can_draw) await this.#fetch(true);
    else await this.table?.expand(1, Infinity);
  }

  /** @param {[number, number]} counts */
  showCounts(counts) {
    fill(this.#counts, lineCounts(...counts));
  }

  draw() {
    const diff = this.#diff;
    if (!diff) return;
    const focused = document.activeElement;
    const draw = button("Show it", () => this.#fetch(true));
    fill(
      this.#body,
      this.comments.unplaced,
      diff.summary && h("div", "summary", diff.summary, diff.can_draw && draw),
      !diff.summary && !diff.hunks.length && h("div", "summary", "Renamed, with no other change."),
      pictures(diff.pictures, this.path),
      this.table?.draw(),
    );
    this.comments.place();
    if (focused instanceof HTMLElement && this.#body.contains(focused)) focused.focus();
    else this.table?.restoreFocus();
  }

  /** @param {boolean} is_asked_for */
  async #fetch(is_asked_for) {
    try {
      const view = this.view.opened.id;
      this.#diff = await call("file", { view, index: this.index, is_asked_for });
    } catch (error) {
      const retry = button("Try again", () => this.#fetch(is_asked_for));
      return fill(this.#body, failureBox(error, retry));
    }
    const { autorun, is_crlf } = this.#diff;
    fill(
      this.#tags,
      autorun && h("span", "badge warn", `runs by itself: ${autorun}`),
      is_crlf && h("span", "badge", "CRLF"),
    );
    this.table = new HunkTable(this, this.#diff);
    this.draw();
  }

  /** @param {Choice | null} choice */
  #setChoice(choice) {
    if (this.view.mode !== "all") return;
    this.view.review.notes.edit({ chosen: { [this.path]: choice } });
    this.table?.showChoice();
  }
}

/** An SVG file can take for ever to draw, so it waits to be asked for. @param {Picture[]} all @param {string} path */
function pictures(all, path) {
  if (!all.length) return null;
  const element = h("div", "pictures");
  const show = () => {
    const figures = all.map(({ side, url, caption }) => {
      const name = side === "old" ? "Before" : "After";
      const image = h("img", { alt: `${name}: ${path}` });
      image.src = url;
      return h("figure", side, image, h("figcaption", "", `${name}: ${caption}`));
    });
    fill(element, figures);
  };
  if (all[0].url.startsWith("data:image/svg")) element.append(button("Show as an image", show));
  else show();
  return element;
}
