// Applying and merging the snapshot that is shown.
/** @import { MergeResult, Opened } from "./types.js" */
/** @import { Review } from "./review.js" */
import { call } from "./api.js";
import { noteList } from "./controls.js";
import { ask, report, toast } from "./dialogs.js";
import { h } from "./dom.js";
import { counted, pathText } from "./text.js";
import { badge, changeMark, prose } from "./widgets.js";

const MOST_LISTED = 12;
const WAYS = {
  squash: ["Squash", "One commit with all of the work."],
  merge: ["Merge commit", "Keeps a commit for each step."],
  rebase: ["Rebase", "The agent's own commits, on top of yours."],
};

/** Such as `2 files and 1 hunk`. Empty if nothing is chosen. @param {Review} review */
export function chosenText({ chosen }) {
  const choices = [...chosen.values()];
  const files = choices.filter((each) => each.isWhole).length;
  const hunks = choices.reduce((sum, each) => sum + (each.isWhole ? 0 : each.count), 0);
  const parts = [files && counted(files, "file"), hunks && counted(hunks, "hunk")];
  return parts.filter(Boolean).join(" and ");
}

/** @param {Review} review */
export async function apply(review) {
  const { snapshot } = review;
  if (!snapshot?.files.length) return toast("There is nothing to apply.");
  const chosen = [...review.chosen].sort(([first], [second]) => first - second);
  const what = chosenText(review) || counted(snapshot.files.length, "file");
  const indexes = chosen.length ? chosen.map(([index]) => index) : [...snapshot.files.keys()];
  const body = [
    h("p", "", "This stages the changes in your checkout, and makes no commit."),
    fileList(snapshot, indexes, review),
    noteList(warnings(review, snapshot, chosen.length > 0)),
  ];
  const files = chosen.length ? chosen.filter(([, it]) => it.isWhole).map(([at]) => at) : null;
  const hunks = chosen.flatMap(([, it]) => (it.isWhole ? [] : it.hunks));
  const result = await ask({ title: `Apply ${what}`, body, verb: "Apply" }, () =>
    call("apply", { view: snapshot.id, files, hunks }),
  );
  if (result) await finish(review, snapshot, result, result.files.length ? `Applied ${what}` : "");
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
    noteList([
      ...(review.chosen.size ? ["A merge takes every file, not only what you chose."] : []),
      ...warnings(review, snapshot, false),
    ]),
  ];
  const title = `Merge ${counted(snapshot.files.length, "file")} into ${overview.branch ?? "HEAD"}`;
  const result = await ask({ title, body, verb: "Merge" }, () => {
    const how = ways.find((each) => each.input.checked)?.input.value ?? "squash";
    return call("merge", { view: snapshot.id, how, message: message.value, check: check.checked });
  });
  const summary = result?.commit ? `Merged as ${result.commit.slice(0, 10)}` : "";
  if (result) await finish(review, snapshot, result, summary);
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

/** @param {Opened} snapshot @param {number[]} indexes @param {Review} review */
function fileList({ files }, indexes, { chosen }) {
  const rows = indexes.slice(0, MOST_LISTED).map((index) => {
    const [path, , change] = files[index];
    const choice = chosen.get(index);
    const part = choice && !choice.isWhole && h("span", "hint", counted(choice.count, "hunk"));
    return h("li", "", changeMark(change), pathText(path), part);
  });
  const more = indexes.length - rows.length;
  return h("ul", "file-list", rows, more > 0 && h("li", "hint", `and ${more} more`));
}

/**
 * Afterwards the page shows what is left of the same snapshot.
 * @param {Review} review @param {Opened} snapshot @param {MergeResult} result @param {string} summary
 */
async function finish(review, snapshot, { notes, checks, commit, files }, summary) {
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
