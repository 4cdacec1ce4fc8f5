// The place in the address: `#/ENV/TAB/ARGUMENT`.

export function currentRoute() {
  const [env = "", tab = "", argument = ""] = location.hash.split("/").slice(1);
  return { env, tab, argument };
}

/** @param {(string | number)[]} parts */
export function linkTo(...parts) {
  return `#/${parts.join("/")}`;
}

/** @param {(string | number)[]} parts */
export function go(...parts) {
  if (location.hash !== linkTo(...parts)) history.pushState(null, "", linkTo(...parts));
  dispatchEvent(new Event("hashchange"));
}
