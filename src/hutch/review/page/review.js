// What is known about the environment that is being reviewed. The views listen to it.
/** @import { Card, Opened, Overview, RefusedHost, Thread } from "./types.js" */
import { call, coalesced, Failure, sleep } from "./api.js";
import { carryOver, chosenDiffs } from "./choices.js";
import { report } from "./dialogs.js";
import { notesOf } from "./notes.js";
import { noteList } from "./widgets.js";

const RETRY_SECONDS = 2;

/** @typedef {"overview" | "snapshot" | "records"} Topic */

export class Review {
  /** What the page shows, and so what it takes. @type {Opened | null} */
  snapshot = null;
  /** Why there is no snapshot. @type {Failure | null} */
  problem = null;
  /** @type {Thread[]} */
  threads = [];
  /** @type {RefusedHost[]} */
  refused = [];
  /** The rules of those that the user has said no to. @type {Set<string>} */
  declined = new Set();
  #events = new EventTarget();
  #closing = new AbortController();
  /** Is aborted when the reader leaves the environment. */
  signal = this.#closing.signal;
  #requests = 0;
  #isLoading = false;

  /** @param {Card} card @param {Overview} overview */
  constructor(card, overview) {
    this.env = card.id;
    this.card = card;
    this.overview = overview;
    this.notes = notesOf(card);
  }

  /** Whether the environment's files have changed since the snapshot. */
  get isBehind() {
    const { snapshot, card } = this;
    return Boolean(snapshot && card.step > snapshot.step && card.commit !== snapshot.commit);
  }

  /** @param {Topic[]} topics @param {() => void} listener */
  on(topics, listener, signal = this.signal) {
    for (const topic of topics) this.#events.addEventListener(topic, listener, { signal });
  }

  /** @param {Topic} topic */
  tell(topic) {
    this.#events.dispatchEvent(new Event(topic));
  }

  close() {
    this.#closing.abort();
  }

  /** @param {Card} card @param {Overview} overview */
  follow(card, overview) {
    const before = this.card;
    this.card = card;
    this.overview = overview;
    this.tell("overview");
    if (card.step !== before.step || card.status !== before.status) this.#loadRecords();
    if (this.#isLoading || !this.snapshot) return;
    // The user's own git commands can also take the work, or make it pending again.
    const isEmpty = !this.snapshot.files.length;
    if (isEmpty && card.files && !before.files) this.loadSnapshot();
    else if (!isEmpty && card.work === "merged" && before.work !== "merged") {
      this.loadSnapshot(this.snapshot.step);
    } else this.#catchUpIfEmpty();
  }

  /** @param {number | null} step Null for the newest. */
  async loadSnapshot(step = null) {
    const request = ++this.#requests;
    this.#isLoading = true;
    const found = await this.#open(step).catch(Failure.from);
    if (request !== this.#requests || this.signal.aborted) return;
    this.#isLoading = false;
    this.problem = found instanceof Failure ? found : null;
    this.snapshot = found instanceof Failure ? null : found.opened;
    const gone = found instanceof Failure ? [] : carryOver(this.notes, found.opened, found.diffs);
    this.tell("snapshot");
    if (gone.length) report("Some of what you chose is gone", noteList(gone));
    this.#catchUpIfEmpty();
    this.#loadRecords();
    if (["Disconnected", "Unavailable"].includes(this.problem?.kind ?? "")) {
      const retry = () => this.problem && !this.signal.aborted && this.loadSnapshot(step);
      setTimeout(retry, RETRY_SECONDS * 1000);
    }
  }

  /** @param {number | null} step */
  async #open(step) {
    const opening = call("open_changes", { env: this.env, step });
    const [opened] = await Promise.all([opening, this.notes.load()]);
    return { opened, diffs: await chosenDiffs(this.notes, opened) };
  }

  /** An empty diff has nothing that could move under the reader. */
  #catchUpIfEmpty() {
    if (this.isBehind && !this.snapshot?.files.length && !this.#isLoading) this.loadSnapshot();
  }

  #loadRecords = coalesced(async () => {
    const { env } = this;
    while (!this.signal.aborted) {
      try {
        const asked = /** @type {const} */ ([
          call("threads", { env }),
          call("refused_hosts", { env }),
        ]);
        [this.threads, this.refused] = await Promise.all(asked);
        this.tell("records");
        // Both read every step, so a busy agent must not cause a call for each.
        return await sleep(0.5);
      } catch {
        await sleep(RETRY_SECONDS); // The list's banner says if the server or the worker is away.
      }
    }
  });
}
