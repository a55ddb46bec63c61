// Each agent's queue, and what an operator should make of it.

import { act } from "../live.js";
import { admin } from "../session.js";
import { h } from "../ui/dom.js";
import { count, duration, plural, words } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { badge, card, empty, oncePerClick, table } from "../ui/widgets.js";

const SAMPLES = 60;
const depths = new Map();

// Each state's tone, and what it means for the runs that wait.
const STATES = {
  paused: { tone: "warn", meaning: "It is paused." },
  no_worker: { tone: "bad", meaning: "No worker serves it: start one." },
  backing_up: { tone: "bad", meaning: "Every slot is taken: add workers." },
  held_back: {
    tone: "warn",
    meaning: "Slots are free: a limit, a paused tenant or the model's provider holds them back.",
  },
  working: { tone: "good" },
  idle: {},
};

export function recordDepths(queues) {
  for (const { agent, depth } of queues) depths.set(agent, [...(depths.get(agent) ?? []), depth].slice(-SAMPLES));
}

/** Always one line, on the deepest queue in trouble, so that the buttons below it stay where they are. */
export function verdict({ queues, workers, database_reachable, outbox }) {
  const say = (tone, headline, rest) => h("p.verdict", { class: tone }, h("span", h("strong", headline), " ", rest));
  if (!database_reachable) {
    return say("bad", "The database is unreachable.", `Streams go on; ${plural(outbox.depth, "change")} to archive.`);
  }
  const [worst, ...others] = queues
    .filter((queue) => queue.depth && STATES[queue.state].meaning)
    .sort((a, b) => b.depth - a.depth);
  if (!worst && !workers.length) return say("bad", "No worker is alive.", "New runs will wait.");
  if (!worst) return say("good", "No queue is backing up.", "The workers are keeping pace.");
  const { tone, meaning } = STATES[worst.state];
  const more =
    others.length > 0 && h("span.muted.wide-only", ` Runs also wait in ${plural(others.length, "other queue")}.`);
  return say(tone, `${worst.agent} has ${plural(worst.depth, "run")} in its queue.`, [meaning, more]);
}

export function queueCard({ queues }) {
  const number = (value) => h("span", { class: value ? "" : "muted" }, count(value));
  const columns = [
    ["Agent", ({ agent }) => h("a", { href: `#/runs?agent=${agent}` }, agent), "name"],
    ["State", ({ state }) => badge(words(state), STATES[state].tone), "state"],
    ["Queue, last minute", ({ agent }) => sparkline(depths.get(agent) ?? []), "wide-only"],
    ["Queued", (queue) => number(queue.depth), "number"],
    ["Oldest wait", (queue) => (queue.depth ? duration(queue.oldest_wait_seconds) : h("span.muted", "–")), "number"],
    ["Running", (queue) => number(queue.running), "number"],
    ["To approve", (queue) => number(queue.waiting), "number"],
    ["Free slots", (queue) => number(queue.free_slots), "number"],
    ["", (queue) => pauseButton("agents", queue.agent, queue.paused), "action"],
  ];
  const body = queues.length
    ? table(columns, queues, (queue) => queue.agent)
    : empty("No worker has published an agent.");
  return card("Queues", null, body);
}

export function pauseButton(kind, name, paused) {
  const [verb, text] = paused ? ["resume", "Resume"] : ["pause", "Pause"];
  const onclick = oncePerClick(() => act(admin.post(`${kind}/${name}/${verb}`)));
  return h("button.small", { onclick, class: paused && "primary", "aria-label": `${text} ${name}` }, icon(verb), text);
}

function sparkline(samples) {
  const top = Math.max(...samples, 5);
  const padded = [...Array(SAMPLES - samples.length).fill(0), ...samples];
  const line = padded.map((depth, place) => `${place},${(19 - (18 * depth) / top).toFixed(1)}`).join(" ");
  return h(
    "svg.sparkline",
    { viewBox: `0 0 ${SAMPLES - 1} 20`, preserveAspectRatio: "none", class: samples.some(Boolean) && "warn" },
    h("path.area", { d: `M0,19 ${line} V19z` }),
    h("path.line", { d: `M${line}` }),
  );
}
