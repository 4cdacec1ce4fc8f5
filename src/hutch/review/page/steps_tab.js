// The timeline, newest first, with the command that is running.
/** @import { Commands, Detail, Entry } from "./types.js" */
/** @import { Review } from "./review.js" */
import { call, coalesced, sleep } from "./api.js";
import { allowHost, fork, rewind } from "./controls.js";
import { all, closest, fill, h, redraw } from "./dom.js";
import { go } from "./route.js";
import { cost, counted, duration, pathText } from "./text.js";
import {
  badge,
  button,
  changeMark,
  failureBox,
  load,
  loading,
  noteList,
  output,
} from "./widgets.js";

const MOST_HOSTS = 4;
const OUTPUT_SECONDS = 0.5;

export class StepsTab {
  #totals = h("p", "hint totals");
  #problem = h("div", "", loading());
  #running = h("div", "running");
  #list = h("ol", "steps");
  #earlier = button("Show earlier steps", () => this.#loadEarlier());
  element = h(
    "section",
    { class: "panel scrolls", "aria-label": "Steps" },
    h("div", "column", this.#totals, this.#problem, this.#running, this.#list, this.#earlier),
  );
  /** The steps from `#oldest` to `#newest` are listed. */
  #oldest = 0;
  #newest = -1;
  #review;

  /** @param {Review} review */
  constructor(review) {
    this.#review = review;
    this.#earlier.hidden = true;
    review.on(["overview"], () => this.element.hidden || this.#follow());
  }

  /** @param {string} argument A step to open. */
  async show(argument) {
    await this.#follow();
    const wanted = /^\d+$/.test(argument) ? Number(argument) : Infinity;
    while (wanted < this.#oldest) await this.#loadEarlier();
    const [found] = all(this.#list, `[data-step="${wanted}"]`);
    found?.setAttribute("open", "");
    found?.querySelector("summary")?.focus();
  }

  /** @returns {Commands} */
  commands() {
    const focused = closest(document.activeElement, "[data-step]");
    const steps = all(this.#list, "[data-step]");
    /** @param {number} by */
    const move = (by) =>
      steps[focused ? steps.indexOf(focused) + by : 0]?.querySelector("summary")?.focus();
    const step = Number(focused?.dataset.step);
    return {
      nextLine: () => move(1),
      previousLine: () => move(-1),
      ...(focused && {
        fork: () => fork(this.#review, step),
        rewind: () => rewind(this.#review, step),
      }),
    };
  }

  #follow() {
    this.#followOutput();
    return this.#loadNewer();
  }

  #loadNewer = coalesced(async () => {
    const { env, card } = this.#review;
    if (card.step <= this.#newest) return;
    try {
      const entries = await call("steps", { env, first: this.#newest + 1, last: card.step });
      if (entries[0].step > this.#newest + 1) {
        fill(this.#list);
        this.#oldest = entries[0].step;
      }
      this.#newest = entries[entries.length - 1].step;
      this.#list.prepend(...entries.reverse().map((each) => this.#item(each)));
      this.#earlier.hidden = !this.#oldest;
      fill(this.#problem);
      const spent = await call("spent", { env });
      const parts = [counted(spent.steps, "step"), duration(spent.seconds), cost(spent)];
      fill(this.#totals, `Spent, together with any forks: ${parts.filter(Boolean).join(" · ")}`);
    } catch (error) {
      fill(
        this.#problem,
        failureBox(
          error,
          button("Try again", () => this.#follow()),
        ),
      );
    }
  });

  async #loadEarlier() {
    const entries = await call("steps", {
      env: this.#review.env,
      first: 0,
      last: this.#oldest - 1,
    });
    const unlisted = entries.filter((each) => each.step < this.#oldest);
    this.#oldest = Math.min(this.#oldest, entries[0].step);
    this.#list.append(...unlisted.reverse().map((each) => this.#item(each)));
    this.#earlier.hidden = !this.#oldest;
  }

  /** New output is not announced, so it is polled. */
  #followOutput = coalesced(async () => {
    const review = this.#review;
    const text = output("", "Output so far");
    while (review.card.running && !this.element.hidden && !review.signal.aborted) {
      const command = review.card.running;
      if (!this.#running.contains(text)) fill(this.#running, h("header"), text);
      const [header] = all(this.#running, "header");
      redraw(header, command, () => [badge("working", "running"), h("code", "", command)]);
      const said = await call("running_output", { env: review.env }).catch(() => "");
      const isAtEnd = text.scrollHeight - text.scrollTop < text.clientHeight + 20;
      redraw(text, said, () => said);
      if (isAtEnd) text.scrollTop = text.scrollHeight;
      await sleep(OUTPUT_SECONDS);
    }
    fill(this.#running);
  });

  /** @param {Entry} entry */
  #item(entry) {
    const { step, failure, reached, refused, files } = entry;
    const facts = [
      entry.who,
      new Date(entry.started).toLocaleTimeString(),
      entry.duration,
      cost(entry),
    ];
    const hosts = [
      ...refused.map((host) => badge("blocked", `refused ${host}`)),
      ...reached.map((host) => badge("", host)),
    ];
    const summary = h(
      "summary",
      "",
      h("span", `number ${failure ? "bad" : entry.actor === "user" ? "warn" : ""}`, `${step}`),
      h(
        "span",
        "what",
        h("code", "headline", entry.headline),
        failure && badge("failed", failure),
        files > 0 && badge("working", counted(files, "file")),
      ),
      h("span", "hint", facts.filter(Boolean).join(" · ")),
      entry.explanation && h("p", "explanation", entry.explanation),
      h(
        "span",
        "badges",
        hosts.slice(0, MOST_HOSTS),
        hosts.length > MOST_HOSTS && badge("", `${hosts.length - MOST_HOSTS} more`),
      ),
    );
    const body = h("div", "body");
    const details = h("details", { "data-step": `${step}` }, summary, body);
    const { env } = this.#review;
    const open = () =>
      load(body, async () => this.#detail(entry, await call("step", { env, step })));
    details.addEventListener("toggle", open, { once: true });
    return h("li", "", details);
  }

  /** @param {Entry} entry @param {Detail} detail */
  #detail({ step, has_commit, refused }, { byline, texts, files, notes }) {
    const review = this.#review;
    const rows = files.map(({ path, change }) => h("li", "", changeMark(change), pathText(path)));
    return [
      texts.map(([title, text]) => [h("h3", "", title), output(text, title)]),
      rows.length > 0 && [h("h3", "", "Files"), h("ul", "file-list", rows)],
      noteList(notes),
      h(
        "footer",
        "",
        has_commit &&
          step > 0 &&
          button("Show its changes", () => go(review.env, "changes", step), { icon: "file" }),
        button("Fork from here", () => fork(review, step), { icon: "fork", command: "fork" }),
        button("Rewind to here", () => rewind(review, step), { icon: "rewind", command: "rewind" }),
        review.refused
          .filter((host) => refused.includes(host.rule))
          .map((host) => button(`Allow ${host.rule}`, () => allowHost(review, host))),
        h("span", "hint", byline),
      ),
    ];
  }
}
