// Calls to the server.
/** @import { Calls } from "./types.js" */

export class Failure extends Error {
  /** @param {{kind: string, message: string, hint?: string, status?: number}} reply */
  constructor({ kind, message, hint = "", status = 0 }) {
    super(message);
    this.kind = kind;
    this.hint = hint;
    this.status = status;
  }

  /** @param {unknown} error */
  static from(error) {
    return error instanceof Failure ? error : new Failure({ kind: "Bug", message: String(error) });
  }
}

/** Moves the token out of the address. Unlike a cookie, this storage is only this port's. */
export function takeToken() {
  const given = /^#token=([\w-]+)$/.exec(location.hash)?.[1];
  if (given) {
    sessionStorage.setItem("token", given);
    history.replaceState(null, "", "/");
  }
  return Boolean(given);
}

/**
 * @template {keyof Calls} Name
 * @param {Name} name
 * @param {Calls[Name][0]} args
 * @returns {Promise<Calls[Name][1]>}
 */
export async function call(name, args) {
  let response, text;
  try {
    response = await fetch(`/api/${name}`, {
      method: "POST",
      headers: { Authorization: `Bearer ${sessionStorage.getItem("token")}` },
      body: JSON.stringify(args, (_, it) => (typeof it === "string" ? it.toWellFormed() : it)),
      // With the page's own policy, some browsers would send `Origin: null`.
      referrerPolicy: "same-origin",
    });
    text = await response.text();
  } catch {
    const hint = `To go on where you were, run \`hutch review --port ${location.port}\`.`;
    throw new Failure({ kind: "Stopped", message: "`hutch review` has stopped", hint });
  }
  if (response.ok) return JSON.parse(text);
  if (response.headers.get("Content-Type") === "application/json") {
    throw new Failure({ ...JSON.parse(text), status: response.status });
  }
  const hint = "The terminal that runs `hutch review` has the details.";
  throw new Failure({ kind: "Bug", message: `the server failed (${response.status})`, hint });
}

/** @param {number} seconds */
export function sleep(seconds) {
  return new Promise((resolve) => setTimeout(resolve, seconds * 1000));
}

/**
 * Runs one at a time. Requests that come meanwhile lead to one more run.
 * @param {() => Promise<unknown>} task
 */
export function coalesced(task) {
  let isRunning = false;
  let isDue = false;
  return async () => {
    isDue = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isDue) {
        isDue = false;
        await task();
      }
    } finally {
      isRunning = false;
    }
  };
}
