// What holds an environment up, with the way to answer it.
/** @import { Child } from "./types.js" */
/** @import { Review } from "./review.js" */
import { allowHost, declineHost, togglePause } from "./controls.js";
import { h, redraw } from "./dom.js";
import { icon } from "./icons.js";
import { send } from "./sending.js";
import { sentence } from "./text.js";
import { button, prose } from "./widgets.js";

const MOST_HOSTS = 3;

/** @param {Review} review */
export function alerts(review) {
  const element = h("div", { class: "alerts", "aria-live": "polite" });
  const draw = () => {
    const { card, refused, notes } = review;
    const shown = card.notes.filter(([kind]) => kind === "asks" || kind === "failed");
    const isHeld = ["blocked", "paused", "over budget"].includes(card.status);
    const state = [
      isHeld && [card.status, refused, review.declined.size],
      shown,
      card.work === "conflict",
      review.overview.checkout.unfinished,
    ];
    redraw(element, [state, notes.problem?.message], () => alertsOf(review));
  };
  review.on(["overview", "records"], draw);
  review.notes.addEventListener("change", draw, { signal: review.signal });
  draw();
  return element;
}

/** @param {Review} review @returns {Child} */
function alertsOf(review) {
  const { env, card, notes } = review;
  const { unfinished } = review.overview.checkout;
  const said = new Map(card.notes);
  const open = review.refused.filter((host) => !review.declined.has(host.rule));
  const hosts = card.status === "blocked" ? open.slice(0, MOST_HOSTS) : [];
  const conflict = `This work conflicts with your commits. \`hutch sync ${env}\` brings them in, for the agent to resolve.`;
  return [
    hosts.map((host) =>
      alert(
        "bad",
        ["Refused ", h("code", "", host.rule), `: ${host.reason}.`],
        button("Allow…", () => allowHost(review, host), { command: "allow" }),
        button("Decline", () => declineHost(review, host), { style: "quiet" }),
      ),
    ),
    card.status === "over budget" &&
      alert("bad", prose(`Its budget is spent. \`hutch budget ${env}\` shows and raises it.`)),
    card.status === "paused" &&
      alert(
        "warn",
        "Paused. The agent can take no step.",
        button("Resume", () => togglePause(review)),
      ),
    said.has("failed") && alert("bad", `The run failed: ${said.get("failed")}`),
    said.has("asks") &&
      alert(
        "warn",
        [h("strong", "", "The agent asks: "), said.get("asks")],
        button("Answer", () => send(review)),
      ),
    unfinished
      ? alert("warn", prose(unfinishedText(...unfinished)))
      : card.work === "conflict" && alert("warn", prose(conflict)),
    notes.problem &&
      notes.problem.kind !== "Stopped" &&
      alert(
        "bad",
        prose(`Your drafts are only in this browser. ${sentence(notes.problem.message)}`),
      ),
  ];
}

/** @param {string} operation @param {string} abort @param {string} conflicts */
function unfinishedText(operation, abort, conflicts) {
  const finish = operation === "merge" ? "git commit" : `git ${operation} --continue`;
  const next = conflicts
    ? `, with conflicts in ${conflicts}. Resolve them, \`git add\` them and run`
    : ". Run";
  return `Your checkout has an unfinished ${operation}${next} \`${finish}\`, or give up with \`${abort}\`.`;
}

/** @param {string} tone @param {Child} text @param {Child[]} buttons */
function alert(tone, text, ...buttons) {
  return h("div", `alert ${tone}`, icon("alert"), h("p", "", text), buttons);
}
