// The project's checks: their last results, and running them on the snapshot.
/** @import { Check, Checks } from "./types.js" */
/** @import { Review } from "./review.js" */
import { call } from "./api.js";
import { all, h } from "./dom.js";
import { duration } from "./text.js";
import { badge, button, emptyState, load, noteList, output, prose } from "./widgets.js";

export class ChecksTab {
  element = h("section", { class: "panel scrolls", "aria-label": "Checks" });
  /** What the last run from this page gave, which says more than its record. @type {Check[]} */
  #results = [];
  #isRunning = false;
  #review;

  /** @param {Review} review */
  constructor(review) {
    this.#review = review;
    review.on(["snapshot"], () => this.element.hidden || this.show());
    let state = review.card.check;
    review.on(["overview"], () => {
      if (state !== review.card.check && !this.element.hidden) this.show();
      state = review.card.check;
    });
  }

  commands() {
    return {};
  }

  show() {
    const { env } = this.#review;
    return load(this.element, async () => this.#draw(await call("checks", { env })));
  }

  async run() {
    const { snapshot } = this.#review;
    if (this.#isRunning || !snapshot) return;
    this.#isRunning = true;
    this.show();
    try {
      this.#results = await call("check", { view: snapshot.id });
    } finally {
      this.#isRunning = false;
      await this.show();
      if (document.activeElement === document.body) all(this.element, "button")[0]?.focus();
    }
  }

  /** @param {Checks} checks */
  #draw({ commands, step, commit, verdicts, output: said }) {
    if (!Object.keys(commands).length) {
      const how =
        'Add them under `[checks]` in `.hutch/config.toml`, such as `test = "pytest -q"`.';
      return emptyState("check", "The project has no checks", h("p", "", prose(how)));
    }
    const run = button("Run the checks", () => this.run(), { icon: "play", command: "check" });
    run.ariaBusy = this.#isRunning ? "true" : null;
    const { card, snapshot } = this.#review;
    const isOtherWork = commit !== snapshot?.commit;
    const about = [
      step === null
        ? "They run on what a merge would land, in a clean environment."
        : `Last run in step ${step}.`,
      step !== null && isOtherWork && " That was not on the work that is shown.",
      !isOtherWork &&
        card.check === "stale" &&
        " The work, your branch or the checks have changed since.",
    ];
    const isCurrent =
      this.#results.length > 0 && this.#results.every((it) => verdicts[it.name] === verdictOf(it));
    const rows = Object.entries(commands).map(([name, command]) => {
      const result =
        isCurrent || step === null ? this.#results.find((it) => it.name === name) : undefined;
      const verdict = result ? verdictOf(result) : Object.hasOwn(verdicts, name) && verdicts[name];
      return h(
        "li",
        "",
        h(
          "header",
          "",
          this.#isRunning
            ? badge("working", "running")
            : verdict
              ? badge(verdict)
              : badge("no result"),
          h("strong", "", name),
          h("code", "", command),
          result && h("span", "hint", duration(result.seconds)),
        ),
        result && noteList([result.problem ?? [], result.notes].flat()),
        result?.output && output(result.output, `Output of ${name}`),
      );
    });
    return h(
      "div",
      "column",
      h("div", "intro", h("p", "hint", about), run),
      h("ul", "checks", rows),
      !isCurrent && said && output(said, "Output of the last run"),
    );
  }
}

/** @param {Check} check */
function verdictOf({ passed, problem }) {
  return passed ? "passed" : problem ? "not run" : "failed";
}
