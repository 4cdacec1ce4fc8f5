// The files and hunks that are chosen to be applied, and carrying them over to another snapshot.
/** @import { Choice, FileDiff, Hunk, Opened } from "./types.js" */
/** @import { Notes } from "./notes.js" */
import { call } from "./api.js";
import { counted, pathText } from "./text.js";

/** The ids that can be chosen one by one. @param {Hunk} hunk */
export function unitsOf({ id, parts }) {
  return parts.length ? parts : [id];
}

/**
 * Null if the file has none of the hunks.
 * @param {string} version @param {FileDiff | undefined} diff @param {string[]} ids
 * @returns {Choice | null}
 */
export function choiceOf(version, diff, ids) {
  const units = (diff?.hunks ?? []).map(unitsOf);
  const hunks = units.flat().filter((id) => ids.includes(id));
  const count = units.reduce((sum, each) => {
    const chosen = each.filter((id) => ids.includes(id)).length;
    return sum + (chosen === each.length ? 1 : chosen);
  }, 0);
  const is_whole = hunks.length === units.flat().length;
  return hunks.length ? { version, is_whole, hunks, count } : null;
}

/** Such as `2 files and 1 hunk`. Empty if nothing is chosen. @param {Notes} notes */
export function chosenText({ chosen }) {
  const choices = [...chosen.values()];
  const files = choices.filter((each) => each.is_whole).length;
  const hunks = choices.reduce((sum, each) => sum + (each.is_whole ? 0 : each.count), 0);
  const parts = [files && counted(files, "file"), hunks && counted(hunks, "hunk")];
  return parts.filter(Boolean).join(" and ");
}

/** The diffs that `carryOver` needs, by path. @param {Notes} notes @param {Opened} snapshot */
export async function chosenDiffs({ chosen }, { id, files }) {
  /** @type {Map<string, FileDiff>} */
  const diffs = new Map();
  for (const [index, [path, , , version]] of files.entries()) {
    const choice = chosen.get(path);
    // A renamed file's hunks have no ids, so nothing would show that they are the same.
    if (choice?.hunks.some(Boolean) && !(choice.is_whole && choice.version === version)) {
      diffs.set(path, await call("file", { view: id, index, is_asked_for: true }));
    }
  }
  return diffs;
}

/**
 * Keeps the choices that the snapshot still has. Gives a sentence for each that it lacks.
 * @param {Notes} notes @param {Opened} snapshot @param {Map<string, FileDiff>} diffs
 */
export function carryOver(notes, { files }, diffs) {
  const versions = new Map(files.map(([path, , , version]) => [path, version]));
  /** @type {Map<string, Choice | null>} */
  const edits = new Map();
  const gone = [];
  for (const [path, choice] of notes.chosen) {
    const version = versions.get(path);
    if (choice.is_whole && choice.version === version) continue;
    const kept = version ? choiceOf(version, diffs.get(path), choice.hunks) : null;
    edits.set(path, kept);
    const name = pathText(path);
    if (!version) gone.push(`${name} is no longer in the diff.`);
    else if (!kept) gone.push(`${name} has changed, and nothing of it is chosen now.`);
    else if (kept.hunks.length < choice.hunks.length || (choice.is_whole && !kept.is_whole)) {
      gone.push(`${name} has changed, and what is still chosen is ${counted(kept.count, "hunk")}.`);
    }
  }
  if (edits.size) notes.edit({ chosen: Object.fromEntries(edits) });
  return gone;
}
