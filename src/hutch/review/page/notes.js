// An environment's drafts, seen marks and choices. The browser stores each edit until the server has it.
/** @import { Card, Choice, Draft, Edits } from "./types.js" */
import { call, coalesced, Failure, sleep } from "./api.js";

const PAUSE_SECONDS = 0.15;
const RETRY_SECONDS = 2;

/** @type {Map<string, Notes>} */
const opened = new Map();

/** @param {Card} card */
export function notesOf({ id, created }) {
  const key = `unsaved ${id} ${created}`;
  const notes = opened.get(key) ?? new Notes(id, key);
  opened.set(key, notes);
  return notes;
}

/** Sends a `change` event after each edit. */
export class Notes extends EventTarget {
  /** @type {Map<string, Draft>} */
  drafts = new Map();
  /** @type {Map<string, string>} */
  seen = new Map();
  /** By path. @type {Map<string, Choice>} */
  chosen = new Map();
  message = "";
  /** Why the last edits are not saved yet. @type {Failure | null} */
  problem = null;
  /** @type {Edits[]} */
  #unsaved;
  #env;
  #key;

  /** @param {string} env @param {string} key */
  constructor(env, key) {
    super();
    this.#env = env;
    this.#key = key;
    this.#unsaved = JSON.parse(localStorage.getItem(key) ?? "[]");
  }

  async load() {
    const before = [...this.#unsaved];
    const stored = await call("notes", { env: this.#env });
    this.drafts.clear();
    this.seen.clear();
    this.chosen.clear();
    for (const edits of [stored, ...before, ...this.#unsaved]) this.#make(edits);
    this.dispatchEvent(new Event("change"));
    this.#save();
  }

  /** @param {Partial<Edits>} given */
  edit(given) {
    const edits = { drafts: {}, seen: {}, chosen: {}, message: null, ...given };
    this.#make(edits);
    this.#unsaved = [merged([...this.#unsaved, edits])];
    this.#save();
    this.dispatchEvent(new Event("change"));
    localStorage.setItem(this.#key, JSON.stringify(this.#unsaved));
  }

  /** The drafts that have any text. */
  written() {
    return [...this.drafts].filter(([, draft]) => draft.text.trim());
  }

  /** @param {Edits} edits */
  #make({ drafts, seen, chosen, message }) {
    update(this.drafts, drafts);
    update(this.seen, seen);
    update(this.chosen, chosen);
    this.message = message ?? this.message;
  }

  #save = coalesced(async () => {
    while (this.#unsaved.length) {
      await sleep(this.problem ? RETRY_SECONDS : PAUSE_SECONDS);
      const sent = this.#unsaved;
      const before = this.problem;
      this.problem = await call("save_notes", { env: this.#env, edits: merged(sent) }).catch(
        Failure.from,
      );
      if (before || this.problem) this.dispatchEvent(new Event("change"));
      const isOver = !this.problem || this.problem.kind === "NotFound";
      if (isOver && sent === this.#unsaved) {
        this.#unsaved = [];
        localStorage.removeItem(this.#key);
      }
    }
  });
}

/** @param {Edits[]} all @returns {Edits} */
function merged(all) {
  return all.reduce((first, second) => ({
    drafts: { ...first.drafts, ...second.drafts },
    seen: { ...first.seen, ...second.seen },
    chosen: { ...first.chosen, ...second.chosen },
    message: second.message ?? first.message,
  }));
}

/** @template T @param {Map<string, T>} map @param {Record<string, T | null>} edits */
function update(map, edits) {
  for (const [key, value] of Object.entries(edits)) {
    if (value === null) map.delete(key);
    else map.set(key, value);
  }
}
