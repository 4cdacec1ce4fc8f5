// Making elements. A string always becomes text, with its hidden characters shown.
/** @import { Child } from "./types.js" */
import { codePoints, HIDDEN, spelled } from "./text.js";

const MOST_MARKS = 40;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Record<string, string | boolean | undefined>} attributes A string is the class.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  const all = typeof attributes === "string" ? { class: attributes || undefined } : attributes;
  for (const [name, value] of Object.entries(all)) {
    if (typeof value === "string") element.setAttribute(name, spelled(value));
    else if (value) element.setAttribute(name, "");
  }
  append(element, children);
  return element;
}

/** @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren();
  append(element, children);
}

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/**
 * Draws again only if `state` differs, and keeps the focus on the control with the same `data-id`.
 * @param {Element} element
 * @param {unknown} state
 * @param {() => Child} draw
 */
export function redraw(element, state, draw) {
  const key = JSON.stringify(state);
  if (drawnFrom.get(element) === key) return;
  drawnFrom.set(element, key);
  const focused = document.activeElement;
  const id = element.contains(focused) && focused?.getAttribute("data-id");
  fill(element, draw());
  if (id) all(element, `[data-id="${CSS.escape(id)}"]`)[0]?.focus({ preventScroll: true });
}

/** @param {ParentNode} parent @param {string} selector */
export function all(parent, selector) {
  return /** @type {HTMLElement[]} */ ([...parent.querySelectorAll(selector)]);
}

/** @param {EventTarget | null} target @param {string} selector */
export function closest(target, selector) {
  const found = target instanceof Element ? target.closest(selector) : null;
  return found instanceof HTMLElement ? found : null;
}

/** @param {Element} element @param {Child} child */
function append(element, child) {
  if (Array.isArray(child)) child.forEach((each) => append(element, each));
  else if (typeof child === "string") appendText(element, child);
  else if (child) element.append(child);
}

/** @param {Element} element @param {string} text */
function appendText(element, text) {
  const parts = text.split(HIDDEN);
  if (parts.length > 2 * MOST_MARKS) {
    element.append(spelled(text));
    return;
  }
  parts.forEach((part, at) => {
    if (at % 2) element.append(h("span", "hidden-character", codePoints(part)));
    else if (part) element.append(part);
  });
}
