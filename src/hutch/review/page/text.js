// Wording, and spelling out the characters that a reader could not see.

// Controls, marks that reorder text, unusual spaces and what has no glyph. Emoji stay whole.
export const HIDDEN = new RegExp(
  String.raw`((?:(?![\t\n ])` +
    String.raw`(?!(?<=\p{Emoji})(?<![\0-\x7f])\uFE0F)` +
    String.raw`(?!(?<=\p{Extended_Pictographic}[\uFE0F\p{Emoji_Modifier}]?)\u200D\p{Extended_Pictographic})` +
    String.raw`[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)`,
  "gu",
);

/** @param {string} characters */
export function codePoints(characters) {
  const hex = [...characters].map((each) => (each.codePointAt(0) ?? 0).toString(16));
  return hex.map((each) => `U+${each.toUpperCase().padStart(4, "0")}`).join(" ");
}

/** For places that take only plain text, such as a tooltip. @param {string} text */
export function spelled(text) {
  return text.replace(HIDDEN, (found) => `<${codePoints(found)}>`);
}

/** @param {string} path */
export function pathText(path) {
  return path.replaceAll("\n", "\\n").replaceAll("\t", "\\t");
}

/** @param {string} branch */
export function branchText(branch) {
  return branch === "HEAD" ? "a detached HEAD" : branch;
}

/** @param {number} number @param {string} noun */
export function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** A message that starts with a name keeps its case. @param {string} text */
export function sentence(text) {
  const isWord = /^(the|a|an|this|there|cannot|no|your|it)\b(?!-)/.test(text);
  const whole = /[.!?]$|\n/.test(text) ? text : `${text}.`;
  return isWord ? whole.charAt(0).toUpperCase() + whole.slice(1) : whole;
}

/** @param {string} time */
export function ago(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes} min`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} d`;
}

/** @param {number} seconds */
export function duration(seconds) {
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}

/** @param {{tokens: number, usd: number}} spent */
export function cost({ tokens, usd }) {
  const parts = [tokens && counted(tokens, "token"), usd && `$${usd.toFixed(usd < 1 ? 4 : 2)}`];
  return parts.filter(Boolean).join(" · ");
}

/** @param {{line: number, end_line: number | null}} comment */
export function lineRange({ line, end_line }) {
  return end_line && end_line !== line ? `${line}–${end_line}` : `${line}`;
}
