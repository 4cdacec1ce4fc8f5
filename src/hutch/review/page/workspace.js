// One environment: its heading, its actions and its tabs.
/** @import { Card, Commands, Overview, Tab } from "./types.js" */
import { alerts } from "./alerts.js";
import { ChangesTab } from "./changes_tab.js";
import { ChecksTab } from "./checks_tab.js";
import { chosenText } from "./choices.js";
import { CompareTab } from "./compare_tab.js";
import { allowHost, discard, fork, rewind, togglePause } from "./controls.js";
import { all, h, redraw } from "./dom.js";
import { apply, merge } from "./handover.js";
import { icon } from "./icons.js";
import { Review } from "./review.js";
import { currentRoute, go, linkTo } from "./route.js";
import { send } from "./sending.js";
import { StepsTab } from "./steps_tab.js";
import { counted } from "./text.js";
import { badge, button, toneOf } from "./widgets.js";

export class Workspace {
  #heading = h("header", "heading");
  #tabBar = h("nav", { class: "tabs", "aria-label": "Views" });
  #current = "changes";
  #checks;
  #openList;
  /** @type {Map<string, Tab>} */
  #tabs;

  /** @param {Card} card @param {Overview} overview @param {() => void} openList */
  constructor(card, overview, openList) {
    const review = (this.review = new Review(card, overview));
    this.#openList = openList;
    this.#checks = new ChecksTab(review);
    this.#tabs = new Map(
      Object.entries({
        changes: new ChangesTab(review),
        steps: new StepsTab(review),
        checks: this.#checks,
        compare: new CompareTab(review),
      }),
    );
    const panels = [...this.#tabs.values()].map((tab) => tab.element);
    this.element = h("div", "workspace", this.#heading, alerts(review), this.#tabBar, panels);
    review.on(["overview", "snapshot"], () => this.#draw());
    review.notes.addEventListener("change", () => this.#draw(), { signal: review.signal });
    review.loadSnapshot();
  }

  showTab() {
    const { tab, argument } = currentRoute();
    this.#current = this.#tabs.has(tab) ? tab : "changes";
    for (const [name, each] of this.#tabs) each.element.hidden = name !== this.#current;
    this.#draw();
    this.#tabs.get(this.#current)?.show(argument);
  }

  /** @returns {Commands} */
  commands() {
    const { review } = this;
    return {
      changesTab: () => go(review.env, "changes"),
      stepsTab: () => go(review.env, "steps"),
      checksTab: () => go(review.env, "checks"),
      compareTab: () => go(review.env, "compare"),
      update: () => review.loadSnapshot(),
      port: () => all(this.#heading, "a.port")[0]?.click(),
      send: () => send(review),
      apply: () => apply(review),
      merge: () => merge(review),
      allow: () => review.refused[0] && allowHost(review, review.refused[0]),
      pause: () => togglePause(review),
      fork: () => fork(review, review.card.step),
      rewind: () => rewind(review, Math.max(0, review.card.step - 1)),
      discard: () => discard(review),
      check: () => {
        go(review.env, "checks");
        return this.#checks.run();
      },
      ...this.#tabs.get(this.#current)?.commands(),
    };
  }

  #draw() {
    const { card, snapshot, notes } = this.review;
    const { title, status, work, behind, tunnels, step } = card;
    const check = this.review.isBehind ? null : card.check; // It is about the newest work.
    const files = snapshot?.files.length;
    const drafts = notes.written().length;
    const chosen = snapshot ? chosenText(notes) : "";
    const state = [title, status, work, behind, tunnels, files, drafts, chosen];
    redraw(this.#heading, state, () => [
      button("Environments", this.#openList, { style: "quiet icon-only menu", icon: "menu" }),
      h("div", "about", h("h1", "", title || card.id), this.#facts()),
      this.#actions(drafts, chosen),
    ]);
    redraw(this.#tabBar, [this.#current, files, step, check], () => [
      this.#tab("Changes", files ? h("span", "count", files.toLocaleString("en")) : null),
      this.#tab("Steps", h("span", "count", step.toLocaleString("en"))),
      this.#tab("Checks", check && h("span", `count ${toneOf(check)}`, check)),
      this.#tab("Compare", null),
    ]);
  }

  /** @param {string} label @param {Element | null} extra */
  #tab(label, extra) {
    const name = label.toLowerCase();
    const href = linkTo(this.review.env, name);
    const isCurrent = name === this.#current;
    return h("a", { href, "aria-current": isCurrent && "page", "data-id": name }, label, extra);
  }

  #facts() {
    const { id, status, work, behind, runner, tunnels, parent } = this.review.card;
    const ports = tunnels.map(([port, local]) => {
      const link = { href: `http://127.0.0.1:${local}/`, rel: "noopener noreferrer" };
      return h("a", { class: "port", target: "_blank", ...link }, `Port ${port}`, icon("link"));
    });
    return h(
      "div",
      "facts",
      badge(status),
      (work === "conflict" || work === "merged") && badge(work),
      h("span", "name", id),
      parent && h("span", "", `fork of ${parent}`),
      runner !== "local" && runner && h("span", "", `on ${runner}`),
      behind && work !== "merged" ? h("span", "", `${counted(behind, "commit")} behind`) : null,
      ports,
    );
  }

  /** @param {number} drafts @param {string} chosen */
  #actions(drafts, chosen) {
    const { review } = this;
    const isPaused = review.card.status === "paused";
    const disabled = !review.snapshot?.files.length;
    const style = "quiet icon-only";
    return h(
      "div",
      "actions",
      button(isPaused ? "Resume" : "Pause", () => togglePause(review), {
        style,
        icon: isPaused ? "play" : "pause",
        command: "pause",
      }),
      button("Fork", () => fork(review, review.card.step), {
        style,
        icon: "fork",
        command: "fork",
      }),
      button("Discard", () => discard(review), { style, icon: "trash", command: "discard" }),
      button(drafts ? `Send ${counted(drafts, "comment")}` : "Message", () => send(review), {
        style: drafts ? "lit" : "",
        icon: "comment",
        command: "send",
      }),
      button(`Apply ${chosen || "all"}`, () => apply(review), {
        style: chosen ? "lit" : "",
        command: "apply",
        disabled,
      }),
      button("Merge", () => merge(review), { style: "primary", command: "merge", disabled }),
    );
  }
}
