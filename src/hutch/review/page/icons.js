// Line drawings on a grid of 16.

const PATHS = {
  alert: "M8 2 14.5 13.5h-13zM8 6.5v3M8 11.5v.01",
  check: "M3 8.5l3.5 3.5L13 4.5",
  chevron: "M6 3.5 10.5 8 6 12.5",
  close: "M4 4l8 8M12 4l-8 8",
  comment: "M2.5 3h11v8H7.5l-3 2.5V11h-2z",
  expand: "M5 5.5l3-3 3 3M5 10.5l3 3 3-3",
  file: "M4 2h5l3 3v9H4zM9 2v3h3",
  fork: "M4 2.5v2c0 3 4 2 4 5v4M12 2.5v2c0 3-4 2-4 5",
  keys: "M1.5 4h13v8h-13zM4.5 6.5v.01M8 6.5v.01M11.5 6.5v.01M5.5 9.5h5",
  link: "M6.5 3.5H3V13h9.5V9.5M9.5 2.5h4v4M13.5 2.5 8 8",
  lists: "M2 3h12v10H2zM6 3v10",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  play: "M5 3l8 5-8 5z",
  rewind: "M5.5 2.5l-3 3 3 3M2.5 5.5h7a4 4 0 0 1 0 8h-3",
  step: "M8 2a6 6 0 1 0 .01 0M8 5v3.2l2 1.3",
  theme: "M13.5 9.5A5.8 5.8 0 1 1 6.5 2.5a5 5 0 0 0 7 7z",
  trash: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.5 9h7l.5-9",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(namespace, "path")).setAttribute("d", PATHS[name]);
  return svg;
}
