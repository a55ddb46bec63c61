// Operations: is the queue backing up, are there enough workers, what does it cost, and what has failed?

import { poll, refresh } from "../live.js";
import { admin } from "../session.js";
import { h, patch } from "../ui/dom.js";
import { count, dollars, duration, plural, sum, when, words } from "../ui/format.js";
import { badge, card, empty, meter, pageHeader, select } from "../ui/widgets.js";
import { charts } from "./charts.js";
import { queueCard, verdict } from "./queues.js";

const PERIODS = [
  ["15", "Last 15 minutes"],
  ["60", "Last hour"],
  ["360", "Last 6 hours"],
];
let minutes = "15";

export function dashboard({ main, signal }) {
  const [summary, plots, processes, failures] = [h(".stack"), h(".charts"), h(""), h("")];
  const period = select("Period of the charts", PERIODS, minutes, (chosen) => {
    minutes = chosen;
    refresh();
  });
  main.append(pageHeader("Operations", period), h(".stack", summary, plots, h(".pair", processes, failures)));
  poll(
    signal,
    3,
    () => admin.get("series", { minutes }),
    ({ data }) => patch(plots, charts(data)),
  );
  poll(
    signal,
    3,
    () => admin.get("runs", { status: "failed", limit: 5 }),
    ({ data }) => patch(failures, failureCard(data)),
  );
  return (overview) => {
    patch(summary, verdict(overview), tiles(overview), queueCard(overview));
    patch(processes, processCard(overview));
  };
}

function tiles({ queues, workers, gateways, used_slots, free_slots, spent_today_usd, daily_budget_usd }) {
  const tile = (title, figure, caption, level) =>
    h("section.tile", { "aria-label": title }, h("h2", title), h("strong", figure), h("span", caption), level);
  const depth = sum(queues, (queue) => queue.depth);
  const oldest = Math.max(0, ...queues.map((queue) => queue.oldest_wait_seconds));
  const slots = used_slots + free_slots;
  return h(
    ".tiles.card",
    tile("Queued", count(depth), depth ? `the oldest for ${duration(oldest)}` : "nothing is waiting"),
    tile(
      "Slots in use",
      count(used_slots),
      `of ${count(slots)} on ${plural(workers.length, "worker")}`,
      meter(used_slots, slots, "Slots"),
    ),
    tile("Open streams", count(sum(gateways, (gateway) => gateway.used)), `on ${plural(gateways.length, "gateway")}`),
    tile(
      "Spent today",
      dollars(spent_today_usd),
      `of ${dollars(daily_budget_usd)}, by UTC`,
      meter(spent_today_usd, daily_budget_usd, "Budget"),
    ),
  );
}

function processCard({ workers, gateways, redis_memory_used }) {
  const row = (process) => {
    const about = [`${process.host}, pid ${process.pid}`, `loop lag ${duration(process.loop_lag)}`].join(" · ");
    const load =
      process.role === "worker"
        ? [`${count(process.used)} of ${plural(process.slots, "slot")}`, meter(process.used, process.slots, process.id)]
        : plural(process.used, "stream");
    const name = h(
      "",
      h("code", { title: process.agents.join(", ") }, process.id),
      " ",
      process.draining && badge("draining", "warn"),
    );
    return h("li", { "data-key": process.id }, h(".grow", name, h("small", about)), h(".level", load));
  };
  const memory = redis_memory_used > 0 && `Redis is ${Math.round(100 * redis_memory_used)}% full`;
  return card("Workers and gateways", memory, h("ul.rows", [...workers, ...gateways].map(row)));
}

function failureCard(runs) {
  const row = ({ id, agent, tenant, error, ended_at }) =>
    h(
      "li",
      { "data-key": id },
      h(
        ".grow",
        h("a", { href: `#/runs/${id}` }, words(error.reason)),
        h("small", `${agent} · ${tenant} · ${error.message}`),
      ),
      h("small", when(ended_at)),
    );
  const all = h("a", { href: "#/runs?status=failed" }, "See all");
  return card("Recent failures", all, runs.length ? h("ul.rows", runs.map(row)) : empty("No run has failed."));
}
