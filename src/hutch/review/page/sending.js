// Sending the drafts, and a message, to the agent.
/** @import { Draft } from "./types.js" */
/** @import { Review } from "./review.js" */
import { call } from "./api.js";
import { tell } from "./controls.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { counted, lineRange, pathText } from "./text.js";
import { button, prose } from "./widgets.js";

/** @param {Review} review */
export async function send(review) {
  const { env, notes, snapshot } = review;
  const count = notes.written().length;
  const message = h("textarea", { rows: "3" });
  message.value = notes.message;
  message.addEventListener("input", () => notes.edit({ message: message.value }));
  const body = [
    count > 0 &&
      h(
        "ul",
        "drafts",
        notes.written().map(([id, draft]) => item(review, id, draft)),
      ),
    h("label", "field", count ? "Anything else (optional)" : "Message", message),
    h("p", "hint", prose(delivery(review))),
  ];
  const title = count ? "Send comments" : "Message the agent";
  await ask({ title, body, verb: "Send" }, async () => {
    const written = notes.written();
    const drafts = Object.fromEntries(written);
    const told = await (snapshot
      ? call("comment", { view: snapshot.id, drafts, message: message.value })
      : written.length
        ? Promise.reject(review.problem)
        : call("say", { env, text: message.value }));
    notes.edit({ drafts: Object.fromEntries(written.map(([id]) => [id, null])), message: "" });
    return { told, sent: written.length ? counted(written.length, "comment") : "the message" };
  }).then((done) => done && tell(`Sent ${done.sent}`, done.told));
}

/** @param {Review} review */
function delivery({ env, card }) {
  if (card.status === "finished") {
    return `The agent has left, so this waits for the next one that works in ${env}.`;
  }
  if (card.status === "paused") return "The agent gets it once you resume it.";
  if (card.status === "over budget")
    return "The agent cannot act on it until you raise its budget.";
  if (card.status === "idle") return `It waits for the next call that an agent makes in ${env}.`;
  return "The agent gets it with the result of its next call.";
}

/** @param {Review} review @param {string} id @param {Draft} draft */
function item({ notes }, id, draft) {
  const remove = () => {
    notes.edit({ drafts: { [id]: null } });
    element.remove();
  };
  const element = h(
    "li",
    "",
    h("code", "", `${pathText(draft.path)}:${lineRange(draft)}`),
    button("Delete the comment", remove, { style: "quiet icon-only", icon: "trash" }),
    h("p", "", draft.text),
  );
  return element;
}
