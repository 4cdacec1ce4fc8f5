// The list of environments, with those that need the user first.
/** @import { Card, Overview, Session } from "./types.js" */
import { closest, h, redraw } from "./dom.js";
import { showKeys } from "./help.js";
import { linkTo } from "./route.js";
import { toggleTheme } from "./settings.js";
import { ago, branchText } from "./text.js";
import { badge, button, lineCounts, toneOf } from "./widgets.js";

export class Sidebar {
  #list = h("div", "list");
  #branch = h("span", "branch");
  /** @type {string[]} */
  #listed = [];
  /** @type {Map<string, string>} */
  #groups = new Map();
  #selected = "";
  #chosen;

  /** @param {Session} session */
  constructor({ project, chosen }) {
    this.#chosen = chosen;
    const style = "quiet icon-only";
    this.element = h(
      "nav",
      { class: "sidebar", "aria-label": "Environments" },
      h(
        "header",
        "",
        h("img", { src: "icon.svg", alt: "Hutch" }),
        h("div", "project", h("strong", "", project), this.#branch),
        button("Light or dark", toggleTheme, { style, icon: "theme", command: "theme" }),
        button("Keys", showKeys, { style, icon: "keys", command: "help" }),
        button("Close the list", () => this.toggle(), { style: `${style} menu`, icon: "close" }),
      ),
      this.#list,
    );
    this.element.addEventListener("click", ({ target }) => {
      if (closest(target, "a")) this.element.classList.remove("open");
    });
  }

  /** In a narrow window, the list is shown only when asked for. */
  toggle() {
    if (this.element.classList.toggle("open")) this.#list.querySelector("a")?.focus();
  }

  /** @param {number} offset */
  neighbour(offset) {
    const at = this.#listed.indexOf(this.#selected) + offset;
    return this.#listed.at(at % this.#listed.length) ?? "";
  }

  /** @param {Overview} overview @param {string} selected */
  draw(overview, selected) {
    const wanted = this.#chosen.length ? [...this.#chosen, selected] : null;
    const cards = overview.environments.filter((each) => wanted?.includes(each.id) ?? true);
    // Entries keep their places under the pointer, so that a click hits the one that was meant.
    const isHeld = this.#list.matches(":hover") && cards.every((each) => this.#groups.has(each.id));
    if (isHeld) cards.sort((a, b) => this.#listed.indexOf(a.id) - this.#listed.indexOf(b.id));
    else this.#groups = new Map(cards.map((each) => [each.id, groupOf(each)]));
    const groups = Map.groupBy(cards, (each) => this.#groups.get(each.id));
    this.#list.onpointerleave = () => this.draw(overview, selected);
    const others = overview.environments.length - cards.length;
    this.#listed = cards.map((each) => each.id);
    this.#selected = selected;
    const showAll = () => {
      this.#chosen = [];
      this.draw(overview, selected);
    };
    const { branch } = overview.checkout;
    redraw(this.#branch, branch, () => branchText(branch));
    redraw(
      this.#list,
      [[...groups], selected, others, cards.map((each) => ago(each.updated))],
      () => [
        [...groups].map(([title, group]) => [
          h("h2", "", title, h("span", "", `${group.length}`)),
          h(
            "ul",
            "",
            group.map((each) => h("li", "", link(each, each.id === selected))),
          ),
        ]),
        others > 0 && button(`Show ${others} more`, showAll, { style: "quiet" }),
      ],
    );
  }
}

/** @param {Card} card */
function groupOf({ needs_user, status, work }) {
  if (needs_user) return "Needs you";
  if (status === "working") return "Working";
  return work === "empty" ? "No changes" : work === "merged" ? "Merged" : "To review";
}

/** @param {Card} card @param {boolean} isSelected */
function link(card, isSelected) {
  const [kind, note] = card.notes.find(([each]) => each !== "overlaps") ?? [];
  const { id, status } = card;
  const badges = [
    ["blocked", "over budget", "paused"].includes(status) && badge(status),
    card.work === "conflict" && badge("conflict"),
    card.check && badge(card.check, `checks ${card.check}`),
  ].filter(Boolean);
  return h(
    "a",
    { class: "card", href: linkTo(id), "aria-current": isSelected && "page", "data-id": id },
    h("span", { class: `dot ${toneOf(status)}`, role: "img", "aria-label": status, title: status }),
    h("span", "title", card.title || id),
    h("time", { datetime: card.updated }, ago(card.updated)),
    h("span", "facts", h("span", "name", id), lineCounts(card.insertions, card.deletions)),
    card.parent && h("span", "note", `fork of ${card.parent}`),
    note && h("span", `note ${kind}`, note),
    badges.length > 0 && h("span", "badges", badges),
  );
}
