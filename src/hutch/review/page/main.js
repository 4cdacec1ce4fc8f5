// Starts the page, follows the list of environments, and shows the one in the address.
/** @import { Commands, Overview, Session } from "./types.js" */
import { call, Failure, sleep, takeToken } from "./api.js";
import { report, toasts } from "./dialogs.js";
import { fill, h, redraw } from "./dom.js";
import { showKeys } from "./help.js";
import { commandFor } from "./keys.js";
import { currentRoute, go, linkTo } from "./route.js";
import { settings, toggleLayout, toggleLists, toggleTheme, useSettings } from "./settings.js";
import { Sidebar } from "./sidebar.js";
import { sentence, spelled } from "./text.js";
import { emptyState, failureBox, loading, prose } from "./widgets.js";
import { Workspace } from "./workspace.js";

const RETRY_SECONDS = 1;
const HIDDEN_SECONDS = 3;

const banner = h("div", { class: "connection", role: "alert" });
const main = h("main", "", loading());
/** @type {Workspace | null} */
let workspace = null;

/** @param {Session} session */
async function run(session) {
  useSettings(session.settings);
  const sidebar = new Sidebar(session);
  document.body.replaceChildren(banner, sidebar.element, main, toasts);

  let overview = /** @type {Overview | null} */ (null);
  const draw = () => overview && show(session, overview, sidebar);
  addEventListener("hashchange", draw);
  addEventListener("keydown", (event) => {
    const command = commandFor(event, commands(sidebar), settings.keys);
    if (!command) return;
    event.preventDefault();
    command();
  });

  for (;;) {
    // A browser has few connections to one server, so a hidden tab does not hold one open.
    if (document.hidden && overview) await Promise.race([sleep(HIDDEN_SECONDS), becomesVisible()]);
    /** @type {number | null} */
    const after = document.hidden || banner.dataset.stopped ? null : (overview?.version ?? null);
    /** @type {Overview | Failure} */
    const found = await call("overview", { after }).catch(Failure.from);
    if (found instanceof Failure) {
      banner.dataset.stopped = "true";
      showProblems([`${sentence(found.message)} What you type is kept. ${found.hint}`]);
      await sleep(RETRY_SECONDS);
    } else {
      delete banner.dataset.stopped;
      overview = found;
      showProblems(found.problems.map((each) => `${sentence(each)} Trying again…`));
      draw();
    }
  }
}

/** @param {Session} session @param {Overview} overview @param {Sidebar} sidebar */
function show(session, overview, sidebar) {
  const { environments } = overview;
  const first = environments.find((each) => each.id === session.chosen[0]) ?? environments[0];
  if (!currentRoute().env && first) history.replaceState(null, "", linkTo(first.id));
  const route = currentRoute();
  const card = environments.find((each) => each.id === route.env);
  sidebar.draw(overview, route.env);
  const waiting = environments.filter((each) => each.needs_user).length;
  const name = spelled(card?.title || card?.id || session.project);
  document.title = `${waiting ? `(${waiting}) ` : ""}${name} · Hutch`;

  if (
    workspace &&
    card?.id === workspace.review.env &&
    card.created === workspace.review.card.created
  ) {
    if (overview !== workspace.review.overview) workspace.review.follow(card, overview);
    else workspace.showTab();
    return;
  }
  workspace?.review.close();
  workspace = card ? new Workspace(card, overview, () => sidebar.toggle()) : null;
  redraw(main, [route.env, card?.created, first?.id], () => {
    if (workspace) return workspace.element;
    if (!first) {
      const how = "An agent makes one when it starts a task, and so does `hutch create`.";
      return emptyState("fork", "No environments yet", h("p", "", prose(how)));
    }
    const next = h("a", { href: linkTo(first.id) }, `Go to ${first.title || first.id}`);
    return emptyState("trash", `There is no environment ${route.env}`, next);
  });
  workspace?.showTab();
}

/** @param {Sidebar} sidebar @returns {Commands} */
function commands(sidebar) {
  return {
    help: showKeys,
    theme: toggleTheme,
    layout: toggleLayout,
    lists: toggleLists,
    nextEnvironment: () => go(sidebar.neighbour(1)),
    previousEnvironment: () => go(sidebar.neighbour(-1)),
    ...workspace?.commands(),
  };
}

/** @param {string[]} problems */
function showProblems(problems) {
  redraw(banner, problems, () => problems.map((each) => h("p", "", prose(each))));
}

function becomesVisible() {
  return new Promise((done) => document.addEventListener("visibilitychange", done, { once: true }));
}

takeToken();
addEventListener("hashchange", () => takeToken() && location.reload());
addEventListener("unhandledrejection", ({ reason }) => {
  report("That did not work", failureBox(reason));
});
document.body.replaceChildren(main);
call("session", {}).then(run, (error) => {
  fill(main, emptyState("alert", "The review cannot be shown", failureBox(error)));
});
