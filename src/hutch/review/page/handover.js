// Applying and merging the snapshot that is shown.
/** @import { Opened, Outcome } from "./types.js" */
/** @import { Review } from "./review.js" */
import { call } from "./api.js";
import { chosenText } from "./choices.js";
import { ask, report, toast } from "./dialogs.js";
import { h } from "./dom.js";
import { branchText, counted } from "./text.js";
import { badge, fileList, noteList, prose } from "./widgets.js";

const WAYS = {
  squash: ["Squash", "One commit with all of the work."],
  merge: ["Merge commit", "Keeps a commit for each step."],
  rebase: ["Rebase", "The agent's own commits, on top of yours."],
};

/** @param {Review} review */
export async function apply(review) {
  const { snapshot, notes, overview } = review;
  if (!snapshot?.files.length) return toast("There is nothing to apply.");
  const into = overview.checkout.branch;
  const chosen = new Map(notes.chosen);
  const what = chosenText(notes) || counted(snapshot.files.length, "file");
  const taken = snapshot.files.filter(([path]) => !chosen.size || chosen.has(path));
  const body = [
    h("p", "", "This stages the changes in your checkout, and makes no commit."),
    fileList(taken, (path) => {
      const choice = chosen.get(path);
      return choice && !choice.is_whole && h("span", "hint", counted(choice.count, "hunk"));
    }),
    conflictWarning(review),
    noteList(warnings(review, snapshot, chosen.size > 0)),
  ];
  const whole = snapshot.files.flatMap(([path], at) => (chosen.get(path)?.is_whole ? [at] : []));
  const hunks = [...chosen.values()].flatMap((it) => (it.is_whole ? [] : it.hunks));
  const where = `${what} on ${branchText(into)}`;
  const result = await ask({ title: `Apply ${where}`, body, verb: "Apply" }, () =>
    call("apply", { view: snapshot.id, into, files: chosen.size ? whole : null, hunks }),
  );
  if (!result) return;
  await finish(
    review,
    snapshot,
    result,
    "files" in result && result.files.length ? `Applied ${where}` : "",
  );
}

/** @param {Review} review */
export async function merge(review) {
  const { snapshot, overview, env, card } = review;
  if (!snapshot?.files.length) return toast("There is nothing to merge.");
  const ways = Object.entries(WAYS).map(([value, [name, about]]) => {
    const input = h("input", { type: "radio", name: "how", value, checked: value === "squash" });
    return { input, label: h("label", "option", input, name, h("span", "hint", about)) };
  });
  const placeholder = `Leave empty for “${card.title || env}”`;
  const message = h("textarea", { rows: "2", placeholder });
  const check = h("input", { type: "checkbox" });
  const body = [
    h(
      "fieldset",
      { "aria-label": "How to merge" },
      ways.map((each) => each.label),
    ),
    h("label", "field", "Commit message", message),
    h("label", "option", check, "Only if the checks pass"),
    conflictWarning(review),
    noteList([
      ...(review.notes.chosen.size ? ["A merge takes every file, not only what you chose."] : []),
      ...warnings(review, snapshot, false),
    ]),
  ];
  const into = overview.checkout.branch;
  const title = `Merge ${counted(snapshot.files.length, "file")} into ${branchText(into)}`;
  const result = await ask({ title, body, verb: "Merge" }, () => {
    const how = ways.find((each) => each.input.checked)?.input.value ?? "squash";
    return call("merge", {
      view: snapshot.id,
      into,
      how,
      message: message.value,
      check: check.checked,
    });
  });
  if (!result) return;
  const commit = "commit" in result && result.commit?.slice(0, 10);
  await finish(
    review,
    snapshot,
    result,
    commit ? `Merged into ${branchText(into)} as ${commit}` : "",
  );
}

/** @param {Review} review */
function conflictWarning({ env, card, overview }) {
  if (card.work !== "conflict" || overview.checkout.unfinished) return null;
  const text =
    "This work conflicts with your commits. Going on can leave conflict markers in your files, " +
    `for you to resolve. To leave that to the agent, cancel and run \`hutch sync ${env}\`.`;
  return h("div", "alert bad", h("p", "", prose(text)));
}

/** @param {Review} review @param {Opened} snapshot @param {boolean} isPartial */
function warnings({ isBehind, notes }, { step, files }, isPartial) {
  const unseen = files.filter(([path, , , version]) => notes.seen.get(path) !== version).length;
  const drafts = notes.written().length;
  return [
    isBehind && `There is newer work. This takes only what you were shown, up to step ${step}.`,
    !isPartial && unseen && `You have not marked ${counted(unseen, "file")} as seen.`,
    drafts && `You have not sent ${counted(drafts, "comment")}.`,
  ].filter((each) => typeof each === "string");
}

/**
 * Afterwards the page shows what is left of the same snapshot.
 * @param {Review} review @param {Opened} snapshot @param {Outcome} result @param {string} summary
 */
async function finish(review, snapshot, result, summary) {
  if ("conflicts" in result) {
    const changed = "Your files were changed, and nothing was committed.";
    report(
      "Stopped at a conflict",
      h("p", "", h("strong", "", changed), ` These have conflicts: ${result.conflicts}`),
      result.advice.map((each) => h("p", "", prose(each))),
    );
    return;
  }
  const { notes, checks, commit, files } = result;
  const chosen = Object.fromEntries([...review.notes.chosen.keys()].map((path) => [path, null]));
  review.notes.edit({ chosen });
  const title = summary || "You have all of this already";
  if (notes.length || checks.length) {
    const staged = "`git diff --cached` shows what is staged.";
    report(
      title,
      h("p", "", commit ? `${counted(files.length, "file")} changed.` : summary && prose(staged)),
      checks.length > 0 &&
        h(
          "p",
          "badges",
          checks.map((it) => badge("passed", `${it.name} passed`)),
        ),
      noteList(notes),
    );
  } else toast(`${title}.`);
  await review.loadSnapshot(snapshot.step);
}
