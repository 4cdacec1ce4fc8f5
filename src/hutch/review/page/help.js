// The list of keys.
import { report } from "./dialogs.js";
import { h } from "./dom.js";
import { KEYS } from "./keys.js";
import { changeSettings, settings } from "./settings.js";
import { checkbox } from "./widgets.js";

export function showKeys() {
  const groups = Object.entries(KEYS).map(([title, bindings]) => {
    const rows = Object.values(bindings).map(([key, label]) => [
      h("dt", "", h("kbd", "", key)),
      h("dd", "", label),
    ]);
    return h("section", "", h("h3", "", title), h("dl", "", rows));
  });
  const isOn = checkbox("Use these keys", (keys) => changeSettings({ keys }));
  isOn.checked = settings.keys;
  report(
    "Keys",
    h("div", "keys", groups),
    h("p", "hint", "In a diff, the arrows also move. Ctrl+Enter ends a comment or a dialog."),
    h("label", "option", isOn, "Use these keys"),
  ).classList.add("wide");
}
