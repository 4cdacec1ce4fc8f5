// Two attempts side by side: their facts, and the difference between their files.
/** @import { Card } from "./types.js" */
/** @import { Review } from "./review.js" */
import { call } from "./api.js";
import { DiffView } from "./diff_view.js";
import { fill, h, redraw } from "./dom.js";
import { go, linkTo } from "./route.js";
import { counted, spelled } from "./text.js";
import { badge, button, emptyState, lineCounts, load } from "./widgets.js";

export class CompareTab {
  #attempts = h("div", "attempts");
  #body = h("div", "fill");
  element = h("section", { class: "panel", "aria-label": "Compare" }, this.#attempts, this.#body);
  /** @type {string | undefined} */
  #other;
  /** @type {DiffView | null} */
  #view = null;
  /** Of the two attempts, when they were compared. */
  #commits = "";
  #review;

  /** @param {Review} review */
  constructor(review) {
    this.#review = review;
    review.on(["overview"], () => this.element.hidden || this.show(this.#other ?? ""));
  }

  commands() {
    return { update: () => this.#update(), ...this.#view?.commands() };
  }

  /** @param {string} wanted Without one, an attempt with the same title or files is preferred. */
  show(wanted) {
    const { card, overview } = this.#review;
    const others = overview.environments.filter((each) => each.id !== card.id);
    const other =
      others.find((each) => each.id === (wanted || this.#other)) ??
      others.find((each) => each.title === card.title) ??
      others.find((each) => card.overlaps.includes(each.id)) ??
      others.at(0);
    const commits = `${card.commit} ${other?.commit}`;
    if (other?.id !== this.#other || !this.#body.firstChild) {
      this.#other = other?.id;
      this.#commits = commits;
      this.#load();
    }
    const isBehind = commits !== this.#commits;
    const choices = others.map(({ id, title }) => [id, title]);
    redraw(this.#attempts, [factsOf(card), other && factsOf(other), choices, isBehind], () => {
      if (!other) return null;
      const select = h("select", { "aria-label": "Compare with", "data-id": "other" });
      for (const [id, title] of choices) {
        select.add(
          new Option(spelled(title ? `${title} (${id})` : id), id, false, id === other.id),
        );
      }
      select.addEventListener("change", () => go(card.id, "compare", select.value));
      const name = h("strong", "", card.title ? `${card.title} (${card.id})` : card.id);
      const link = h("a", { href: linkTo(other.id) }, "Review this one");
      const update = button("Show newer work", () => this.#update(), {
        style: "lit",
        command: "update",
      });
      return [
        h("div", "old", name, facts(card, isBehind && update)),
        h("div", "new", select, facts(other, link)),
      ];
    });
  }

  #update() {
    fill(this.#body);
    this.show("");
  }

  #load() {
    const review = this.#review;
    const other = this.#other;
    this.#view?.close();
    this.#view = null;
    fill(this.#body);
    return load(this.#body, async () => {
      if (!other) {
        const how = "Fork this environment, or give the same task to another agent.";
        return emptyState("fork", "There is no other attempt", h("p", "", how));
      }
      const opened = await call("open_comparison", { env: review.env, other });
      if (other !== this.#other) return null;
      if (!opened.files.length) return emptyState("check", "Both have the same files");
      this.#view = new DiffView(review, opened, { mode: "read", writer: other });
      return this.#view.element;
    });
  }
}

/** @param {Card} card */
function factsOf({ id, status, check, files, insertions, deletions, step }) {
  return [id, status, check, files, insertions, deletions, step];
}

/** @param {Card} card @param {Element | false} link */
function facts({ status, check, files, insertions, deletions, step }, link) {
  return h(
    "div",
    "facts",
    badge(status),
    check && badge(check, `checks ${check}`),
    h("span", "", counted(files, "file")),
    lineCounts(insertions, deletions),
    h("span", "", counted(step, "step")),
    link,
  );
}
