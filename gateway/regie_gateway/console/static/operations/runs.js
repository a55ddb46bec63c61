// Every tenant's runs, with filters, which the address holds.

import { act, poll, refresh } from "../live.js";
import { admin, query } from "../session.js";
import { h, patch } from "../ui/dom.js";
import { cost, duration, plural, secondsBetween, when, words } from "../ui/format.js";
import { askFirst, badge, empty, pageHeader, select, table, toast } from "../ui/widgets.js";

const UNENDED = ["queued", "running", "waiting"];
const STATUSES = [...UNENDED, "completed", "failed", "cancelled"];
const AGES = [
  ["", "Any time"],
  ["15", "Last 15 minutes"],
  ["60", "Last hour"],
  ["1440", "Last 24 hours"],
];

export function runList({ main, signal, filters }) {
  const [agents, results, bulk] = [h("span"), h("section.card"), h("span")];
  let cursors = [];
  const turnTo = (next) => {
    cursors = next;
    refresh();
  };
  const filter = (name) => (value) => {
    filters[name] = value.trim();
    history.replaceState(null, "", `#/runs?${query(filters)}`);
    turnTo([]);
  };
  const field = (name, label) =>
    h("input", {
      type: "search",
      placeholder: label,
      "aria-label": label,
      value: filters[name],
      onchange: (event) => filter(name)(event.target.value),
    });
  const statuses = select(
    "Status",
    [["", "Any status"], ...STATUSES.map((one) => [one, one])],
    filters.status,
    filter("status"),
  );
  const ages = select("Created", AGES, filters.minutes, filter("minutes"));
  main.append(
    pageHeader("Runs", bulk),
    h(".filters", statuses, agents, ages, field("tenant", "Tenant"), field("user", "User"), finder()),
    results,
  );

  const load = async () => {
    const wanted = selection(filters);
    return { wanted, ...(await admin.get("runs", { ...wanted, limit: 25, cursor: cursors.at(-1) })) };
  };
  const show = ({ wanted, data, next_cursor }) => {
    const older = next_cursor && (() => turnTo([...cursors, next_cursor]));
    const newer = cursors.length > 0 && (() => turnTo(cursors.slice(0, -1)));
    const none = empty(older ? "No match among these runs. There are older ones." : "No run matches.");
    patch(
      results,
      data.length ? table(COLUMNS, data, (run) => run.id) : none,
      pager(["Newer", newer], ["Older", older]),
    );
    patch(bulk, Object.keys(wanted).length > 0 && data.some(isUnended) && bulkCancelButton(filters));
  };
  poll(signal, 2, load, show, (error) => {
    patch(results, empty(error.message));
    patch(bulk);
  });
  return ({ queues }) => {
    const choices = [["", "Any agent"], ...queues.map(({ agent }) => [agent, agent])];
    patch(agents, select("Agent", choices, filters.agent, filter("agent")));
  };
}

const COLUMNS = [
  ["Run", ({ id }) => h("a", { href: `#/runs/${id}`, title: id }, h("code", id.slice(0, 12))), "name"],
  ["Status", (run) => [badge(run.status), h("small", reasonOf(run))], "state"],
  ["Agent", (run) => run.agent],
  ["Tenant", (run) => run.tenant],
  ["User", (run) => run.user ?? h("span.muted", "–"), "clipped"],
  ["Created", (run) => when(run.created_at), "number"],
  ["Took", (run) => duration(secondsBetween(run.created_at, run.ended_at)), "number"],
  ["Cost", (run) => cost(run.usage), "number"],
  ["", cancelButton, "action"],
];

function isUnended(run) {
  return UNENDED.includes(run.status);
}

function reasonOf({ error, status, stop_reason }) {
  return words(error?.reason ?? (["end_turn", "tool_use", status, null].includes(stop_reason) ? "" : stop_reason));
}

function selection({ status, agent, tenant, user, minutes }) {
  const since = minutes > 0 && new Date(Date.now() - minutes * 60_000).toJSON();
  return Object.fromEntries(query({ status, agent, tenant, user, since }));
}

function finder() {
  const onchange = ({ target }) => {
    if (target.value.trim()) location.hash = `#/runs/${target.value.replace(/\W/g, "")}`;
  };
  return h("input", { type: "search", placeholder: "Go to a run id", "aria-label": "Go to a run id", onchange });
}

/** Each page is `[text, onclick]`, with no `onclick` if there is no such page. */
export function pager(...pages) {
  const buttons = pages.map(([text, onclick]) =>
    h("button.small", { onclick: onclick || null, disabled: !onclick }, text),
  );
  return pages.some(([, onclick]) => onclick) && h("footer.tools", buttons);
}

export function cancelButton(run) {
  const onclick = async () => {
    const text = `${run.id}, of the tenant ${run.tenant}, stops at once and cannot be resumed.`;
    if (await askFirst("Cancel this run?", text, "Cancel the run")) act(admin.post(`runs/${run.id}/cancel`));
  };
  return isUnended(run) && h("button.small.danger", { onclick }, "Cancel");
}

/** It reads the filters when it is clicked, since that very click may complete one that was being typed. */
function bulkCancelButton(filters) {
  const onclick = async () => {
    const wanted = selection(filters);
    const named = Object.entries(wanted).map((pair) => pair.join(" "));
    if (!named.length) return;
    const text = `Every run that has not ended stops at once, on this page or not, if it has: ${named.join(", ")}.`;
    if (!(await askFirst("Cancel all matching runs?", text, "Cancel them"))) return;
    const answer = await act(admin.post("runs/cancel", wanted));
    if (answer) toast(`Cancelled ${plural(answer.cancelled, "run")}.`);
  };
  return h("button.danger", { onclick }, "Cancel all matching");
}
