// A file's drafts and sent comments, each below the lines that it is about.
/** @import { Comment, Draft, Line, Side, Thread } from "./types.js" */
/** @import { FileView } from "./file_view.js" */
/** @import { Notes } from "./notes.js" */
/** @import { Review } from "./review.js" */
import { fill, h, redraw } from "./dom.js";
import { textOf } from "./hunk_table.js";
import { linkTo } from "./route.js";
import { lineRange, pathText } from "./text.js";
import { badge, button } from "./widgets.js";

const COMPARED_LENGTH = 200;

export class Comments {
  /** Holds those whose lines are not drawn. */
  unplaced = h("div", "unplaced");
  /** A card lasts as long as its comment, so that nothing disturbs typing. @type {Map<string, HTMLElement>} */
  #cards = new Map();
  #file;

  /** @param {FileView} file */
  constructor(file) {
    this.#file = file;
  }

  get hasDrafts() {
    return this.#drafts().length > 0;
  }

  /** @param {Side} side @param {Line[]} lines */
  start(side, lines) {
    const numbers = lines.map((each) => each[side] ?? 0);
    const [line, end_line] = [numbers[0], numbers[numbers.length - 1]];
    const quote = lines.map(textOf).join("\n");
    const draft = { path: this.#file.path, side, line, end_line, quote, text: "" };
    const [begun] =
      this.#drafts().find(([, it]) => it.side === side && it.line === line && it.quote === quote) ??
      [];
    const id = begun ?? crypto.randomUUID();
    if (!begun) this.#file.view.review.notes.edit({ drafts: { [id]: draft } });
    this.#cards.get(id)?.querySelector("textarea")?.focus();
  }

  place() {
    const { view, path } = this.#file;
    if (view.mode === "read") return;
    const { threads, env } = view.review;
    const wanted = new Set();
    for (const thread of threads) {
      thread.comments.forEach((comment, at) => {
        if (comment.path !== path) return;
        const key = `${thread.step} ${at}`;
        const card = this.#cards.get(key) ?? h("details", { open: thread === threads.at(-1) });
        redraw(card, thread.answers, () => sentComment(env, thread, comment));
        wanted.add(this.#put(key, card, comment));
      });
    }
    for (const [id, draft] of this.#drafts()) {
      wanted.add(this.#put(id, this.#cards.get(id) ?? this.#editor(id, draft), draft));
    }
    for (const [key, card] of this.#cards) {
      if (!wanted.has(key) && this.#cards.delete(key)) card.remove();
    }
  }

  #drafts() {
    const { view, path } = this.#file;
    return [...view.review.notes.drafts].filter(([, draft]) => draft.path === path);
  }

  /** @param {string} key @param {HTMLElement} card @param {Comment} comment */
  #put(key, card, comment) {
    this.#cards.set(key, card);
    if (this.#file.element.contains(card) && card.parentElement !== this.unplaced) return key;
    const same = this.#sameLines(comment);
    const cell = same ?? this.#file.table?.find(comment.side, comment.end_line ?? comment.line);
    card.className = `comment on-${comment.side}${same ? "" : " outdated"}`;
    let after = cell?.element.parentElement;
    while (after?.nextElementSibling?.matches(".comment")) {
      after = /** @type {HTMLElement} */ (after.nextElementSibling);
    }
    if (after) after.after(card);
    else if (card.parentElement !== this.unplaced) this.unplaced.append(card);
    return key;
  }

  /** The last of the quoted lines, at the nearest place that has them now. @param {Comment} comment */
  #sameLines({ side, line, end_line, quote }) {
    const { table } = this.#file;
    const quoted = quote.split("\n").map((each) => each.slice(0, COMPARED_LENGTH));
    const last = end_line ?? line;
    /** @param {{line: Line} | undefined} cell @param {string | undefined} text */
    const has = (cell, text) => cell && textOf(cell.line).slice(0, COMPARED_LENGTH) === text;
    const distance = (/** @type {{line: Line}} */ cell) => Math.abs((cell.line[side] ?? 0) - last);
    return table?.cells
      .filter((cell) => cell.line[side] && has(cell, quoted.at(-1)))
      .sort((first, second) => distance(first) - distance(second))
      .find((cell) => has(table.find(side, (cell.line[side] ?? 0) - (last - line)), quoted[0]));
  }

  /** @param {string} id @param {Draft} draft */
  #editor(id, draft) {
    return editor(this.#file.view.review.notes, id, draft, placeOf(draft), () => {
      const { table, element } = this.#file;
      const cell = this.#sameLines(draft) ?? table?.find(draft.side, draft.end_line);
      (cell?.element ?? element).focus();
    });
  }
}

/** The drafts on files that the snapshot lacks, as after a rewind. @param {Review} review */
export function strayDrafts(review) {
  const { notes, signal } = review;
  const element = h("section", { class: "strays", tabindex: "-1", "aria-label": "Other drafts" });
  const draw = () => {
    const paths = new Set(review.snapshot?.files.map(([path]) => path));
    const strays = [...notes.drafts].filter(([, it]) => review.snapshot && !paths.has(it.path));
    redraw(
      element,
      strays.map(([id]) => id),
      () =>
        strays.length > 0 && [
          h("p", "hint", "These drafts are on files that are not in the diff. They are sent too."),
          strays.map(([id, draft]) => {
            const place = `${pathText(draft.path)}, ${placeOf(draft)}`;
            const card = editor(notes, id, draft, place, () => element.focus());
            card.className = "comment outdated";
            return card;
          }),
        ],
    );
  };
  review.on(["snapshot"], draw);
  notes.addEventListener("change", draw, { signal });
  return element;
}

/** @param {Notes} notes @param {string} id @param {Draft} draft @param {string} place @param {() => void} moveFocus */
function editor(notes, id, draft, place, moveFocus) {
  const name = `Comment on ${place}`;
  const input = h("textarea", {
    rows: "2",
    "aria-label": name,
    placeholder: "What should change?",
  });
  input.value = draft.text;

  const card = h("div");
  /** @param {boolean} isKept */
  const leave = (isKept) => {
    moveFocus();
    if (!isKept) notes.edit({ drafts: { [id]: null } });
  };
  const done = () => leave(Boolean(input.value.trim()));
  input.addEventListener("input", () => {
    notes.edit({ drafts: { [id]: { ...draft, text: input.value } } });
  });
  input.addEventListener("keydown", (event) => {
    const isDone = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if ((isDone || event.key === "Escape") && !event.isComposing) done();
  });
  const remove = button("Delete the comment", () => leave(false), {
    style: "quiet icon-only",
    icon: "trash",
  });
  fill(
    card,
    h("header", "", badge("stale", "draft"), name, h("span", "spacer"), remove),
    h("pre", "quote", draft.quote),
    input,
    h("footer", "", h("span", "hint", "Saved as you type"), button("Done", done)),
  );
  return card;
}

/** @param {Comment} comment */
function placeOf(comment) {
  const noun = comment.end_line && comment.end_line > comment.line ? "lines" : "line";
  return `${comment.side === "old" ? "old " : ""}${noun} ${lineRange(comment)}`;
}

/** @param {string} env @param {Thread} thread @param {Comment} comment */
function sentComment(env, { step, answers }, comment) {
  const replies = answers.map((answer) => {
    const link = h("a", { href: linkTo(env, "steps", answer.step) }, `step ${answer.step}`);
    return h("p", "answer", h("span", "hint", `${answer.who}, `, link), answer.explanation);
  });
  return [
    h(
      "summary",
      "",
      answers.length ? badge("passed", "answered") : badge("working", "sent"),
      `You, on ${placeOf(comment)} in step ${step}`,
    ),
    h("pre", "quote", comment.quote),
    h("p", "", comment.text),
    replies,
  ];
}
