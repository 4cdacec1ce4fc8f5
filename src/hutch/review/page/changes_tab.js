// The pending work: all of it, what is new since the last look, or what one step changed.
/** @import { Child, Opened } from "./types.js" */
/** @import { Review } from "./review.js" */
import { call } from "./api.js";
import { strayDrafts } from "./comments.js";
import { discard } from "./controls.js";
import { toast } from "./dialogs.js";
import { DiffView } from "./diff_view.js";
import { fill, h, redraw } from "./dom.js";
import { go } from "./route.js";
import { changeSettings, display, settings, toggleLists } from "./settings.js";
import { button, emptyState, failureBox, load, loading } from "./widgets.js";

export class ChangesTab {
  #toolbar = h("div", "toolbar");
  #body = h("div", "fill", loading());
  element = h("section", { class: "panel", "aria-label": "Changes" }, this.#toolbar, this.#body);
  /** Empty for all changes, `since`, or a step's number. */
  #scope = "";
  /** Kept while another scope is shown, with what is chosen in it. @type {DiffView | null} */
  #all = null;
  /** @type {DiffView | null} */
  #part = null;
  #review;
  #strays;

  /** @param {Review} review */
  constructor(review) {
    this.#review = review;
    const { signal } = review;
    this.#strays = strayDrafts(review);
    this.#body.before(this.#strays);
    review.on(["snapshot"], () => {
      const place = this.#all?.currentPath;
      this.#all?.close();
      this.#all = review.snapshot && new DiffView(review, review.snapshot, { place });
      this.#drawBody();
    });
    review.on(["overview"], () => this.#drawToolbar());
    review.notes.addEventListener("change", () => this.#drawToolbar(), { signal });
    display.addEventListener("layout", () => this.#drawToolbar(), { signal });
  }

  /** @param {string} scope */
  show(scope) {
    const known = /^(since|[1-9]\d*)$/.test(scope) ? scope : "";
    if (known === this.#scope) return (known ? this.#part : this.#all)?.resume();
    this.#scope = known;
    this.#drawBody().then(() => known || this.#all?.resume());
  }

  commands() {
    const { env, snapshot } = this.#review;
    const since = () => {
      if (this.#scope === "since") go(env, "changes");
      else if (snapshot?.last_look) go(env, "changes", "since");
      else toast("Nothing has changed since your first look.");
    };
    return { since, ...(this.#scope ? this.#part : this.#all)?.commands() };
  }

  #drawBody() {
    const review = this.#review;
    const { env, snapshot, problem } = review;
    this.#part?.close();
    this.#part = null;
    this.#strays.hidden = Boolean(this.#scope);
    this.#drawToolbar();
    if (!snapshot) {
      const retry = button("Try again", () => review.loadSnapshot());
      return load(this.#body, async () => (problem ? failureBox(problem, retry) : loading()));
    }
    const scope = this.#scope;
    if (!scope) {
      const all = this.#all;
      return load(this.#body, async () => (snapshot.files.length ? all?.element : this.#nothing()));
    }
    fill(this.#body);
    return load(this.#body, async () => {
      const opened = await (scope === "since"
        ? call("open_since", { view: snapshot.id, after: snapshot.last_look ?? snapshot.step })
        : call("open_range", { env, after: Number(scope) - 1, last: Number(scope) }));
      if (scope !== this.#scope || snapshot !== review.snapshot) return null;
      if (!opened.files.length) {
        const title =
          scope === "since" ? "No new work since your last look" : "No file changed in this step";
        return emptyState("check", title);
      }
      this.#part = new DiffView(review, opened, { mode: scope === "since" ? "since" : "read" });
      this.#drawToolbar();
      return this.#part.element;
    });
  }

  /** @returns {Child} */
  #nothing() {
    const review = this.#review;
    const element = h("div", "fill");
    const draw = () => {
      const isMerged = review.card.work === "merged";
      redraw(element, isMerged, () =>
        isMerged
          ? emptyState(
              "check",
              "You have all of this work",
              button("Discard the environment", () => discard(review), { icon: "trash" }),
            )
          : emptyState("file", "No changes", h("p", "", "They appear here as they are made.")),
      );
    };
    review.on(["overview"], draw);
    draw();
    return element;
  }

  #drawToolbar() {
    const review = this.#review;
    const { snapshot, isBehind, notes } = review;
    const listed = this.#scope ? this.#part : this.#all;
    const files = listed && listed.mode !== "read" ? listed.opened.files : [];
    const seen = files.filter(([path, , , it]) => notes.seen.get(path) === it).length;
    const total = files.length;
    const state = [snapshot?.id, this.#scope, isBehind, seen, total, settings.layout];
    this.#toolbar.hidden = !snapshot || (!snapshot.files.length && !this.#scope);
    redraw(this.#toolbar, state, () => {
      if (!snapshot) return null;
      const update = () => review.loadSnapshot();
      return [
        button("Hide or show the lists", toggleLists, {
          style: "quiet icon-only layouts",
          icon: "lists",
          command: "lists",
        }),
        this.#scopes(snapshot),
        h(
          "span",
          { role: "status" },
          isBehind && button("Show newer work", update, { style: "lit", command: "update" }),
        ),
        h("span", "spacer"),
        total > 0 && [
          h("progress", { max: `${total}`, value: `${seen}`, "aria-label": "Files seen" }),
          h("span", "hint", `${seen} of ${total.toLocaleString("en")} seen`),
        ],
        layoutSwitch(),
      ];
    });
  }

  /** @param {Opened} snapshot */
  #scopes({ last_look }) {
    const { env } = this.#review;
    const scope = this.#scope;
    return h(
      "div",
      { class: "segments", role: "group", "aria-label": "Which changes" },
      button("All changes", () => go(env, "changes"), { pressed: !scope }),
      button("Since last look", () => go(env, "changes", "since"), {
        pressed: scope === "since",
        disabled: last_look === null,
        command: "since",
      }),
      Number(scope) > 0 &&
        button(`Step ${scope}`, () => go(env, "steps", scope), { pressed: true }),
    );
  }
}

function layoutSwitch() {
  /** @param {string} label @param {"split" | "unified"} layout */
  const segment = (label, layout) =>
    button(label, () => changeSettings({ layout }), {
      pressed: settings.layout === layout,
      command: "layout",
    });
  const attributes = { class: "segments layouts", role: "group", "aria-label": "Layout" };
  return h("div", attributes, segment("Side by side", "split"), segment("Unified", "unified"));
}
