// Questions, reports and passing messages.
/** @import { Child } from "./types.js" */
import { all, fill, h } from "./dom.js";
import { button, failureBox } from "./widgets.js";

const TOAST_SECONDS = 6;

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {string} text */
export function toast(text) {
  const element = toasts.appendChild(h("div", "toast", text));
  setTimeout(() => element.remove(), TOAST_SECONDS * 1000);
}

/** @param {string} title @param {Child[]} body */
export function report(title, ...body) {
  const close = button("Close", () => dialog.close());
  close.autofocus = true;
  const dialog = open(title, h("div", "body", body), h("footer", "", close));
  return dialog;
}

/**
 * Stays open while `action` runs, and shows its failure. Gives undefined if the user cancels.
 * @template T
 * @param {{title: string, body: Child, verb: string, isDangerous?: boolean}} question
 * @param {() => Promise<T>} action
 * @returns {Promise<T | undefined>}
 */
export function ask({ title, body, verb, isDangerous }, action) {
  return new Promise((resolve) => {
    const problem = h("div");
    const cancel = button("Cancel", () => dialog.close());
    const confirm = button(verb, run, { style: isDangerous ? "danger" : "primary" });
    const dialog = open(title, h("div", "body", body, problem), h("footer", "", cancel, confirm));
    const [field] = all(dialog, "textarea, input[type=text], input[type=number]");
    (field ?? (isDangerous ? cancel : confirm)).focus();

    async function run() {
      fill(problem);
      cancel.disabled = true;
      try {
        resolve(await action());
        dialog.close();
      } catch (error) {
        if (!dialog.open) report(title, failureBox(error));
        fill(problem, failureBox(error));
        problem.scrollIntoView({ block: "nearest" });
      } finally {
        cancel.disabled = false;
        resolveIfClosed();
      }
    }

    function resolveIfClosed() {
      if (!dialog.open && !cancel.disabled) resolve(undefined);
    }

    dialog.addEventListener("close", resolveIfClosed);
    dialog.addEventListener("cancel", (event) => cancel.disabled && event.preventDefault());
    dialog.addEventListener("keydown", (event) => {
      const isSubmit = event.ctrlKey || event.metaKey || event.target instanceof HTMLInputElement;
      if (event.key === "Enter" && isSubmit && !event.isComposing) {
        event.preventDefault();
        confirm.click();
      }
    });
  });
}

/** @param {string} title @param {Child[]} children */
function open(title, ...children) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", "", title), children);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.appendChild(dialog).showModal();
  return dialog;
}
