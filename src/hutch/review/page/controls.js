// Pausing, forking, rewinding and discarding an environment, and answering a refused host.
/** @import { RefusedHost } from "./types.js" */
/** @import { Review } from "./review.js" */
import { call } from "./api.js";
import { ask, report, toast } from "./dialogs.js";
import { h } from "./dom.js";
import { go } from "./route.js";
import { counted } from "./text.js";
import { fileList, noteList } from "./widgets.js";

/** @param {Review} review */
export async function togglePause({ env, card }) {
  const paused = card.status !== "paused";
  await call("pause", { env, paused });
  toast(`${paused ? "Paused" : "Resumed"} ${env}.`);
}

/** @param {Review} review @param {number} from */
export async function fork({ env, card }, from) {
  const title = h("input", { type: "text", placeholder: card.title });
  const step = stepInput(from, card.step);
  const body = [
    h("p", "", "A new environment gets all the files as they were after that step."),
    h("label", "field", "Title", title),
    h("label", "field", "After step", step),
  ];
  const made = await ask({ title: `Fork ${env}`, body, verb: "Fork" }, () =>
    call("fork", { env, step: step.valueAsNumber, title: title.value }),
  );
  if (!made) return;
  toast(`Forked ${env} as ${made}.`);
  go(made);
}

/** @param {Review} review @param {number} to */
export async function rewind(review, to) {
  const { env, card } = review;
  const step = stepInput(to, card.step);
  const body = [
    h("p", "", "Every file goes back to how it was. The later steps stay, so you can undo this."),
    h("label", "field", "To just after step", step),
  ];
  const notes = await ask({ title: `Rewind ${env}`, body, verb: "Rewind" }, () =>
    call("rewind", { env, step: step.valueAsNumber }),
  );
  if (!notes) return;
  tell(`Rewound to step ${step.value}`, notes);
  await review.loadSnapshot();
}

/** @param {Review} review */
export async function discard({ env, notes, overview }) {
  const { checked_step, losses, files } = await call("losses", { env });
  const drafts = notes.written().length;
  if (drafts) losses.push(counted(drafts, "unsent comment"));
  const body = losses.length
    ? [
        h("p", "", "This cannot be undone. It has:"),
        noteList(losses),
        files.length > 0 && [
          h("p", "", `You would lose the changes to ${counted(files.length, "file")}:`),
          fileList(files),
        ],
      ]
    : h("p", "", "It has no work that you lack. Ignored files are deleted with it.");
  const question = { title: `Discard ${env}?`, body, verb: "Discard", isDangerous: true };
  if ((await ask(question, () => call("discard", { env, checked_step }))) === undefined) return;
  toast(`Discarded ${env}.`);
  go(overview.environments.find((each) => each.id !== env)?.id ?? "");
}

/** @param {Review} review @param {RefusedHost} host */
export async function allowHost({ env }, host) {
  const rule = h("input", { type: "text", value: host.rule, spellcheck: "false" });
  const body = [
    h("p", "", `${env} and its later forks can then send anything to this host.`),
    h("label", "field", "Rule", rule),
  ];
  const question = { title: "Allow a host", body, verb: "Allow" };
  if ((await ask(question, () => call("allow", { env, rule: rule.value }))) === undefined) return;
  toast(`${env} can now reach ${rule.value}.`);
}

/** @param {Review} review @param {RefusedHost} host */
export async function declineHost(review, { rule }) {
  const { env } = review;
  const text = `I will not allow ${rule}. Please go on without it.`;
  tell("Told the agent to go on without it", await call("say", { env, text }));
  review.declined.add(rule);
  review.tell("records");
}

/** Notes wait to be read. Without any, the title passes by. @param {string} title @param {string[]} notes */
export function tell(title, notes) {
  if (notes.length) report(title, noteList(notes));
  else toast(`${title}.`);
}

/** @param {number} value @param {number} last */
function stepInput(value, last) {
  return h("input", { type: "number", min: "0", max: `${last}`, value: `${value}` });
}
