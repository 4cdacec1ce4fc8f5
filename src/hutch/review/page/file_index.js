// The list of a diff's files, by folder, with a filter.
/** @import { FileView } from "./file_view.js" */
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { pathText } from "./text.js";
import { changeMark } from "./widgets.js";

export class FileIndex {
  #filter = h("input", { type: "search", placeholder: "Find a file", "aria-label": "Find a file" });
  #list = h("div", "list");
  element = h("nav", { class: "index", "aria-label": "Files" }, this.#filter, this.#list);
  /** @type {Map<FileView, HTMLElement>} */
  #rows = new Map();
  /** The heading of the folder that the last file is in. */
  #group = { folder: "", element: this.#list.appendChild(h("div", "group")) };
  /** @type {HTMLElement | undefined} */
  #selected;
  #open;

  /** @param {(file: FileView | undefined) => unknown} open */
  constructor(open) {
    this.#open = open;
    this.#filter.addEventListener("input", () => this.#rows.forEach((_, it) => this.#sift(it)));
    this.#filter.addEventListener("keydown", (event) => {
      if (event.key === "Escape") this.#filter.blur();
      if (event.key === "Enter") open([...this.#rows.keys()].find((it) => !it.element.hidden));
    });
  }

  focus() {
    this.#filter.focus();
    this.#filter.select();
  }

  /** @param {FileView} file */
  add(file) {
    const cut = file.path.lastIndexOf("/") + 1;
    const folder = file.path.slice(0, cut);
    if (folder !== this.#group.folder) {
      const title = folder && h("div", { class: "folder", title: folder }, pathText(folder));
      this.#group = { folder, element: this.#list.appendChild(h("div", "group", title)) };
    }
    const name = h("span", "name", pathText(file.path.slice(cut)));
    const attributes = { type: "button", class: "row", title: file.path, tabindex: "-1" };
    const row = h("button", attributes, changeMark(file.change), name, file.status);
    file.status.append(icon("comment"), icon("check"));
    row.addEventListener("click", () => this.#open(file));
    this.#rows.set(file, this.#group.element.appendChild(row));
    if (this.#filter.value) this.#sift(file);
  }

  /** @param {FileView} file */
  select(file) {
    this.#selected?.removeAttribute("aria-current");
    this.#selected = this.#rows.get(file);
    this.#selected?.setAttribute("aria-current", "true");
    this.#selected?.scrollIntoView({ block: "nearest" });
  }

  /** @param {FileView} file */
  #sift(file) {
    file.element.hidden = !file.path.toLowerCase().includes(this.#filter.value.toLowerCase());
    this.#rows.get(file)?.toggleAttribute("hidden", file.element.hidden);
  }
}
