// The reader's theme and layout.
/** @import { Settings } from "./types.js" */
import { call } from "./api.js";

/** @type {Settings} */
export const settings = { theme: "system", layout: "split", lists: true, keys: true };

/** Gets a `layout` event whenever `isSplit` may have changed. */
export const display = new EventTarget();

const narrow = matchMedia("(width < 900px)");
narrow.addEventListener("change", () => display.dispatchEvent(new Event("layout")));

export function isSplit() {
  return settings.layout === "split" && !narrow.matches;
}

/** @param {Partial<Settings>} given */
export function useSettings(given) {
  Object.assign(settings, given);
  document.documentElement.dataset.theme = settings.theme;
  document.documentElement.classList.toggle("no-lists", !settings.lists);
  if (given.layout) display.dispatchEvent(new Event("layout"));
}

/** @param {Partial<Settings>} changed */
export function changeSettings(changed) {
  useSettings(changed);
  return call("save_settings", { settings });
}

export function toggleLayout() {
  return changeSettings({ layout: settings.layout === "split" ? "unified" : "split" });
}

export function toggleLists() {
  return changeSettings({ lists: !settings.lists });
}

/** Choosing the system's own theme goes back to following it. */
export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = system === "dark" ? "light" : "dark";
  return changeSettings({ theme: settings.theme === other ? "system" : other });
}
