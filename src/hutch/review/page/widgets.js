// Small parts that several views use.
/** @import { Change, Child, FilePair } from "./types.js" */
import { Failure } from "./api.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { keyOf } from "./keys.js";
import { pathText, sentence } from "./text.js";

const MOST_LISTED = 12;
/** @type {Record<string, string>} */
const TONES = {
  working: "accent",
  finished: "good",
  passed: "good",
  merged: "good",
  paused: "warn",
  stale: "warn",
  "not run": "warn",
  blocked: "bad",
  "over budget": "bad",
  conflict: "bad",
  failed: "bad",
};

/**
 * A click while the last one's action is under way does nothing. A failure reaches `main.js`.
 * @param {string} label
 * @param {() => unknown} action
 * @param {object} [options]
 * @param {string} [options.style] Classes. With `icon-only`, the label is not drawn.
 * @param {import("./icons.js").Icon} [options.icon]
 * @param {import("./keys.js").Command} [options.command]
 * @param {boolean} [options.disabled]
 * @param {boolean} [options.pressed]
 */
export function button(label, action, options = {}) {
  const { style = "", command, disabled, pressed } = options;
  const key = command && keyOf(command);
  const element = h(
    "button",
    {
      type: "button",
      class: style,
      disabled,
      title: key ? `${label} (${key})` : style.includes("icon-only") && label,
      "aria-label": label,
      "aria-keyshortcuts": key && /[A-Z]/.test(key) ? `Shift+${key}` : key,
      "aria-pressed": pressed?.toString(),
      "data-id": command && pressed === undefined ? command : label,
    },
    options.icon && icon(options.icon),
    h("span", "label", label),
  );
  element.addEventListener("click", async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } finally {
      element.ariaBusy = null;
    }
  });
  return element;
}

/** @param {string} name @param {(checked: boolean) => void} onChange */
export function checkbox(name, onChange) {
  const input = h("input", { type: "checkbox", "aria-label": name, title: name });
  input.addEventListener("change", () => onChange(input.checked));
  return input;
}

/** @param {string} word Decides the colour. */
export function badge(word, text = word) {
  return h("span", `badge ${toneOf(word)}`, text);
}

/** @param {string} word */
export function toneOf(word) {
  return TONES[word] ?? "";
}

/** @param {Change} change */
export function changeMark(change) {
  const attributes = { class: `mark ${change}`, role: "img", "aria-label": change, title: change };
  return h("span", attributes, change.charAt(0).toUpperCase());
}

/** @param {number} added @param {number} removed */
export function lineCounts(added, removed) {
  return h(
    "span",
    "counts",
    added > 0 && h("span", "good", `+${added.toLocaleString("en")}`),
    removed > 0 && h("span", "bad", `−${removed.toLocaleString("en")}`),
  );
}

/** Hutch's messages put commands in backticks. @param {string} text @returns {Child} */
export function prose(text) {
  return text.split(/`([^`\n]+)`/).map((part, at) => (at % 2 ? h("code", "", part) : part));
}

/** @param {string[]} notes */
export function noteList(notes) {
  return (
    notes.length > 0 &&
    h(
      "ul",
      "notes",
      notes.map((each) => h("li", "", prose(each))),
    )
  );
}

/** @param {FilePair[]} files @param {(path: string) => Child} remarkOn */
export function fileList(files, remarkOn = () => null) {
  const rows = files
    .slice(0, MOST_LISTED)
    .map(([path, , change]) => h("li", "", changeMark(change), pathText(path), remarkOn(path)));
  const more = files.length - rows.length;
  return h("ul", "file-list", rows, more > 0 && h("li", "hint", `and ${more} more`));
}

/** @param {string} text @param {string} name */
export function output(text, name) {
  return h("pre", { class: "output", tabindex: "0", role: "group", "aria-label": name }, text);
}

/** @param {import("./icons.js").Icon} name @param {string} title @param {Child[]} children */
export function emptyState(name, title, ...children) {
  return h("div", "empty", icon(name), h("h2", "", title), children);
}

export function loading() {
  return h("div", { class: "loading", role: "status" }, "Loading…");
}

/** @param {unknown} error @param {Child[]} more */
export function failureBox(error, ...more) {
  const { message, hint } = Failure.from(error);
  return h(
    "div",
    { class: "failure", role: "alert" },
    h("p", "", prose(sentence(message))),
    hint && h("p", "hint", prose(hint)),
    more,
  );
}

/** @type {WeakMap<Element, object>} */
const newestLoad = new WeakMap();

/**
 * Shows what `make` gives, or its failure with a way to try again. The last call wins.
 * @param {Element} element
 * @param {() => Promise<Child>} make
 */
export async function load(element, make) {
  const ticket = {};
  newestLoad.set(element, ticket);
  if (!element.firstChild) element.append(loading());
  const retry = () => button("Try again", () => load(element, make));
  const child = await make().catch((error) => failureBox(error, retry()));
  if (newestLoad.get(element) === ticket) fill(element, child);
}
