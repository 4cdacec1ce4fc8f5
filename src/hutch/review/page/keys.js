// Which key runs which command.
/** @import { Commands } from "./types.js" */
import { closest } from "./dom.js";

export const KEYS = /** @type {const} */ ({
  Move: {
    nextLine: ["j", "Next line"],
    previousLine: ["k", "Previous line"],
    oldSide: ["h", "Left side"],
    newSide: ["l", "Right side"],
    nextHunk: ["n", "Next hunk"],
    previousHunk: ["p", "Previous hunk"],
    nextFile: ["]", "Next file"],
    previousFile: ["[", "Previous file"],
    nextEnvironment: ["}", "Next environment"],
    previousEnvironment: ["{", "Previous environment"],
    filter: ["/", "Find a file"],
    changesTab: ["1", "Changes"],
    stepsTab: ["2", "Steps"],
    checksTab: ["3", "Checks"],
    compareTab: ["4", "Compare"],
  },
  Read: {
    seen: ["v", "Mark the file as seen"],
    fold: ["z", "Fold or unfold the file"],
    expand: ["e", "Show the whole file"],
    blame: ["b", "The step that wrote the line"],
    since: ["i", "Changes since your last look"],
    update: ["u", "Show newer work"],
    layout: ["\\", "Side by side or unified"],
    lists: ["w", "Hide or show the lists"],
    port: ["o", "Open the first port"],
    theme: ["t", "Light or dark"],
    help: ["?", "These keys"],
  },
  Comment: {
    extendDown: ["J", "Select lines downwards"],
    extendUp: ["K", "Select lines upwards"],
    comment: ["c", "Comment on the lines"],
    send: ["s", "Send comments or a message"],
  },
  Act: {
    chooseHunk: ["x", "Choose the hunk"],
    chooseFile: ["X", "Choose the file"],
    split: ["S", "Split the hunk"],
    apply: ["a", "Apply the chosen, or all"],
    merge: ["m", "Merge"],
    check: ["r", "Run the checks"],
    allow: ["A", "Allow a refused host"],
    pause: ["P", "Pause or resume"],
    fork: ["F", "Fork"],
    rewind: ["R", "Rewind to a step"],
    discard: ["D", "Discard"],
  },
});

const BINDINGS = { ...KEYS.Move, ...KEYS.Read, ...KEYS.Comment, ...KEYS.Act };

/** @typedef {keyof typeof BINDINGS} Command */

const COMMANDS = new Map(
  Object.entries(BINDINGS).map(([name, [key]]) => [String(key), /** @type {Command} */ (name)]),
);
/** @type {Record<string, string>} */
const ARROWS = { ArrowDown: "j", ArrowUp: "k", ArrowLeft: "h", ArrowRight: "l", Enter: "c" };

/** @param {Command} command */
export function keyOf(command) {
  return BINDINGS[command][0];
}

/**
 * @param {KeyboardEvent} event
 * @param {Commands} commands
 * @param {boolean} hasLetters False if the user has turned off the keys that are characters.
 */
export function commandFor(event, commands, hasLetters) {
  // Some keyboards need AltGr or Option for brackets.
  const isTyped = event.getModifierState("AltGraph") || (event.altKey && /^\W$/.test(event.key));
  if ((event.ctrlKey || event.metaKey || event.altKey) && !isTyped) return undefined;
  if (document.querySelector("dialog[open]")) return undefined;
  if (closest(event.target, "textarea, select, input:not([type=checkbox])")) return undefined;
  const arrow = closest(event.target, ".line") === event.target && ARROWS[event.key];
  const key = arrow ? (event.shiftKey ? arrow.toUpperCase() : arrow) : hasLetters && event.key;
  const command = key && COMMANDS.get(key);
  return command ? commands[command] : undefined;
}
