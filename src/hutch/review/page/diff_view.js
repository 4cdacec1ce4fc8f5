// The files of one diff. Each is fetched when it comes near the screen.
/** @import { Commands, Opened } from "./types.js" */
/** @import { Review } from "./review.js" */
import { call, coalesced, sleep } from "./api.js";
import { Cursor } from "./cursor.js";
import { closest, h } from "./dom.js";
import { FileIndex } from "./file_index.js";
import { FileView } from "./file_view.js";
import { display } from "./settings.js";

const FIRST_FILES = 12;
const FILES_AT_ONCE = 200;

/**
 * `all` is the snapshot, which can be taken. `since` ends at the snapshot's files, so its new lines
 * take comments. `read` is only for reading.
 * @typedef {"all" | "since" | "read"} Mode
 */

export class DiffView {
  /** @type {FileView[]} */
  files = [];
  /** @type {FileView | undefined} */
  current;
  #scroller = h("div", { class: "files", tabindex: "-1" });
  #index = new FileIndex((file) => this.goTo(file));
  #cursor;
  /** @type {WeakMap<Element, FileView>} */
  #byElement = new WeakMap();
  /** @type {Set<FileView>} */
  #near = new Set();
  #closing = new AbortController();
  #signal;
  #observer;

  /**
   * @param {Review} review
   * @param {Opened} opened
   * @param {{mode?: Mode, place?: string, writer?: string}} options
   *   `place` is the file to start at, and `writer` the environment that has the new files.
   */
  constructor(review, opened, { mode = "all", place, writer = review.env }) {
    this.review = review;
    this.opened = opened;
    this.mode = mode;
    this.writer = writer;
    this.element = h("div", "diff", this.#index.element, this.#scroller);
    this.#cursor = new Cursor(this, this.#scroller);
    const signal = (this.#signal = AbortSignal.any([review.signal, this.#closing.signal]));
    this.#observer = new IntersectionObserver((entries) => this.#notice(entries), {
      root: this.#scroller,
      rootMargin: "600px",
    });
    signal.addEventListener("abort", () => this.#observer.disconnect());
    const refresh = () => this.files.forEach((file) => file.refresh());
    review.notes.addEventListener("change", refresh, { signal });
    review.on(["records"], refresh, signal);
    display.addEventListener("layout", () => this.files.forEach((it) => it.draw()), { signal });
    this.#scroller.addEventListener("scroll", () => this.#followScroll(), { passive: true });
    for (const type of ["focusin", "pointerdown"]) {
      this.#scroller.addEventListener(type, ({ target }) => this.#setCurrent(this.fileAt(target)));
    }
    if (opened.files.length) this.#start(place);
  }

  get currentPath() {
    return this.current?.path;
  }

  close() {
    this.#closing.abort();
  }

  /** Back to where the reader was before another view. */
  resume() {
    if (this.#cursor.resume() || this.#scroller.scrollTop) return;
    this.current?.element.scrollIntoView();
  }

  /** @param {EventTarget | null} target */
  fileAt(target) {
    const element = closest(target, ".file");
    return element ? this.#byElement.get(element) : undefined;
  }

  /** @param {FileView | undefined} file */
  async goTo(file) {
    if (!file) return;
    this.#setCurrent(file);
    file.element.scrollIntoView();
    file.element.focus({ preventScroll: true });
    await file.load();
  }

  /** The next file that the filter lets through. @param {FileView | undefined} from @param {number} by */
  neighbour(from, by) {
    let at = from ? from.index + by : 0;
    while (this.files[at]?.element.hidden) at += by;
    return /** @type {FileView | undefined} */ (this.files[at]);
  }

  /** @returns {Commands} */
  commands() {
    const file = this.current;
    return {
      nextFile: () => this.goTo(this.neighbour(file, 1)),
      previousFile: () => this.goTo(this.neighbour(file, -1)),
      filter: () => this.#index.focus(),
      fold: () => file?.fold(!file.isFolded),
      expand: () => file?.expandAll(),
      chooseFile: () => file?.toggleChosen(),
      seen: () => file?.toggleSeen() && this.goTo(this.neighbour(file, 1) ?? file),
      ...this.#cursor.commands(),
    };
  }

  /** The first file is shown before the list is whole, however long that is. @param {string} [place] */
  async #start(place) {
    const { id, files } = this.opened;
    const start = Math.max(
      0,
      files.findIndex(([path]) => path === place),
    );
    this.#add(start + FIRST_FILES);
    const first = this.files[start];
    this.#setCurrent(first);
    await first.load();
    if (start) first.element.scrollIntoView();
    await sleep(0.02);
    const counting = call("line_counts", { view: id }).catch(() => []);
    for (let watched = 0; watched < files.length && !this.#signal.aborted; await sleep(0.02)) {
      if (watched) this.#add(FILES_AT_ONCE);
      for (const file of this.files.slice(watched)) this.#observer.observe(file.element);
      watched = this.files.length;
    }
    (await counting).forEach((counts, at) => counts && this.files[at]?.showCounts(counts));
  }

  /** @param {number} count */
  #add(count) {
    const end = Math.min(this.opened.files.length, this.files.length + count);
    for (let index = this.files.length; index < end; index++) {
      const file = new FileView(this, index);
      this.files.push(file);
      this.#byElement.set(file.element, file);
      this.#scroller.append(file.element);
      this.#index.add(file);
    }
  }

  /** @param {IntersectionObserverEntry[]} entries */
  #notice(entries) {
    for (const { target, isIntersecting } of entries) {
      const file = this.#byElement.get(target);
      if (file && isIntersecting) this.#near.add(file);
      else if (file) this.#near.delete(file);
    }
    this.#loadNear();
  }

  /** One at a time, so that a quick scroll leaves no queue behind. */
  #loadNear = coalesced(async () => {
    for (;;) {
      const distance = (/** @type {FileView} */ file) => {
        const ahead = file.index - (this.current?.index ?? 0);
        return ahead < 0 ? -4 * ahead : ahead;
      };
      const waiting = [...this.#near].filter((file) => file.needsLoading);
      const [next] = waiting.sort((first, second) => distance(first) - distance(second));
      if (!next || this.#signal.aborted) return;
      await next.load();
    }
  });

  #followScroll() {
    const { top, bottom, left, width } = this.#scroller.getBoundingClientRect();
    const box = this.current?.element.getBoundingClientRect();
    if (box && box.bottom > top + 20 && box.top < bottom) return;
    this.#setCurrent(this.fileAt(document.elementFromPoint(left + width / 2, top + 30)));
  }

  /** @param {FileView | undefined} file */
  #setCurrent(file) {
    if (!file || file === this.current) return;
    this.current = file;
    this.#index.select(file);
  }
}
