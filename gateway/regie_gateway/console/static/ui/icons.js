// Line icons on a 20 by 20 grid.

import { h } from "./dom.js";

const PATHS = {
  playground: "M5 4h10a2 2 0 0 1 2 2v6a2 2 0 0 1-2 2H9l-4 3v-3a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2z",
  operations: "M2.5 10.5h3l2.5-6 4 11 2.5-5h3",
  runs: "M7.5 5.5H17M7.5 10H17M7.5 14.5H17M3 5.5h1M3 10h1M3 14.5h1",
  tenants: "M4 17V4h8v13M12 8h4v9M2.5 17h15M7 7.5h2M7 10.5h2M7 13.5h2",
  theme: "M16.5 11.5a6.5 6.5 0 1 1-8-8 5.8 5.8 0 0 0 8 8z",
  leave: "M8 4H4v12h4M9 10h8M14 7l3 3-3 3",
  plus: "M10 4.5v11M4.5 10h11",
  send: "M10 16V4.5M5 9.5l5-5 5 5",
  stop: "M6 6h8v8H6z",
  pause: "M7.5 5v10M12.5 5v10",
  resume: "M6.5 4.5v11l9-5.5z",
  history: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM10 6.5V10l2.5 1.5",
  tool: "M7 6l-4 4 4 4M13 6l4 4-4 4",
  back: "M12 5l-5 5 5 5",
  trash: "M4 6h12M8 6V4h4v2M5.5 6l.7 10h7.6l.7-10",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
