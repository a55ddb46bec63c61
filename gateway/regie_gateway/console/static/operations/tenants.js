// Tenants against their limits.

import { poll, refresh } from "../live.js";
import { admin } from "../session.js";
import { h, patch } from "../ui/dom.js";
import { count, dollars, plural } from "../ui/format.js";
import { badge, empty, meter, pageHeader, table } from "../ui/widgets.js";
import { pauseButton } from "./queues.js";
import { pager } from "./runs.js";

const PAGE = 20;

function level(title, used, limit, format = count) {
  const cell = ({ now, limits }) =>
    h(
      ".level",
      h("span", format(now[used]), h("span.muted", ` of ${format(limits[limit])}`)),
      meter(now[used], limits[limit], title),
    );
  return [title, cell];
}

const COLUMNS = [
  [
    "Tenant",
    ({ name, paused }) => [h("a", { href: `#/runs?tenant=${name}` }, name), " ", paused && badge("paused", "warn")],
    "name whole",
  ],
  level("Runs a minute", "runs_last_minute", "runs_per_minute"),
  level("Running", "running", "max_running"),
  level("Queued", "queued", "max_queued"),
  level("Streams", "streams", "max_streams"),
  level("Spent today", "spent_usd", "daily_budget_usd", dollars),
  ["", ({ name, paused }) => pauseButton("tenants", name, paused), "action"],
];

export function tenantList({ main, signal }) {
  const wanted = { search: "", offset: 0, limit: PAGE };
  const ask = (changes) => {
    Object.assign(wanted, changes);
    refresh();
  };
  const oninput = (event) => ask({ search: event.target.value, offset: 0 });
  const [results, note] = [h("section.card"), h("p.muted.footnote")];
  const search = h("input", {
    type: "search",
    placeholder: "Find a tenant",
    "aria-label": "Find a tenant",
    maxlength: 64,
    oninput,
  });
  main.append(pageHeader("Tenants", search), results, note);
  poll(
    signal,
    2,
    () => admin.get("tenants", wanted),
    ({ data, total }) => {
      data.sort((a, b) => a.name.localeCompare(b.name)); // Or rows would change places under the pointer.
      const turn = (offset) => offset >= 0 && offset < total && (() => ask({ offset }));
      patch(
        results,
        data.length ? table(COLUMNS, data, (tenant) => tenant.name) : empty("No tenant matches."),
        pager(["Previous", turn(wanted.offset - PAGE)], ["Next", turn(wanted.offset + PAGE)]),
      );
      patch(
        note,
        `${plural(total, "tenant")}. The first page has those that are paused or were served last. Change limits with `,
        h("code", "regie tenants set"),
        ".",
      );
    },
  );
}
