// One run: how it ended, what it used, and its timeline of turns, tools and takeovers.

import { poll } from "../live.js";
import { admin } from "../session.js";
import { h, patch } from "../ui/dom.js";
import { cost, count, duration, json, secondsBetween, when, words } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { markdown } from "../ui/markdown.js";
import { badge, card, empty } from "../ui/widgets.js";
import { cancelButton } from "./runs.js";

// What each step of a timeline is called, and its tone.
const STEPS = {
  queued: ["Queued", "warn"],
  started: ["Taken by", "muted"],
  turn: ["Model turn", "live"],
  reset: ["Turn dropped:", "bad"],
  tool: ["Tool started:", "accent"],
  tool_ok: ["Tool finished:", "good"],
  tool_error: ["Tool failed:", "bad"],
  tool_denied: ["Tool denied:", "muted"],
  waiting: ["Waiting for an answer", "warn"],
  confirmed: ["Answered with key", "warn"],
  takeover: ["Takeover: its worker died", "bad"],
  handover: ["Handover: its worker is stopping", "warn"],
  backoff: ["Queued again: the provider wants a rest", "warn"],
  pace: ["Queued again: the provider's limit is kept for people", "warn"],
  budget: ["Queued again: the budget is reserved", "warn"],
  delegated: ["Waiting for its sub-agents", "live"],
  deferred: ["Waiting for the provider's batch", "live"],
  completed: ["Completed:", "good"],
  failed: ["Failed:", "bad"],
  cancelled: ["Stopped:", "muted"],
};

export function runDetail({ main, signal, id }) {
  const back = () => h("a.back", { href: "#/runs" }, icon("back"), "Runs");
  const show = (report) => {
    const { run } = report;
    patch(
      main,
      back(),
      h("header.page-header", h("h1", h("code", run.id), badge(run.status)), h(".tools", cancelButton(run))),
      h(
        ".stack",
        run.error && h("p.verdict.bad", h("span", h("strong", run.error.message), " ", h("code", run.error.reason))),
        h(".pair.uneven", h(".stack", timelineCard(report), answerCard(run)), factCard(report)),
      ),
    );
  };
  poll(
    signal,
    1,
    () => admin.get(`runs/${id}`),
    show,
    (error) => patch(main, back(), empty(error.message)),
  );
}

function timelineCard({ run, timeline }) {
  const [start, end] = [timeline[0]?.at, run.ended_at];
  const whole = Math.max(secondsBetween(start, end), 0.001);
  const row = ({ at, what, detail }, place) => {
    const [name, tone] = STEPS[what] ?? [words(what), "muted"];
    const ending = timeline.slice(place + 1).find((next) => what !== "tool" || endsTool(next, detail));
    const [offset, length] = [secondsBetween(start, at), secondsBetween(at, ending?.at ?? end)];
    return h(
      "li",
      { class: tone },
      h("time", { datetime: at }, `+${duration(offset)}`),
      h("span.step", name, " ", detail && h("code", detail)),
      h(
        "span.track",
        { title: duration(length) },
        h("i", { style: `--from: ${offset / whole}; --length: ${length / whole}` }),
      ),
    );
  };
  return card("Timeline", duration(whole), h("ol.timeline", timeline.map(row)));
}

/** Tools run side by side, so one lasts until its own result or until the run moves on without it. */
function endsTool(step, tool) {
  return step.what.startsWith("tool") ? step.what !== "tool" && step.detail === tool : true;
}

function answerCard({ text, output, pending }) {
  const body = [
    text && markdown(text),
    output !== null && h("pre", json(output)),
    ...pending.map((call) => h("pre", `Pending: ${call.name} ${json(call.input)}`)),
  ].filter(Boolean);
  return body.length > 0 && card("Answer", null, h(".padded.stack", body));
}

function factCard({ run, key, retries }) {
  const { usage } = run;
  const facts = {
    Agent: h("a", { href: `#/runs?agent=${run.agent}` }, run.agent),
    Tenant: h("a", { href: `#/runs?tenant=${run.tenant}` }, run.tenant),
    User: run.user,
    Thread: run.thread_id,
    Key: h("code", key),
    Mode: run.background ? "background" : "interactive",
    Created: when(run.created_at),
    Retries: count(retries),
    "Input tokens": count(usage.input_tokens),
    "Output tokens": count(usage.output_tokens),
    "Cache reads": count(usage.cache_read_input_tokens),
    "Cache writes": count(usage.cache_creation_input_tokens),
    Cost: cost(usage),
    Metadata: Object.keys(run.metadata).length > 0 && h("code", JSON.stringify(run.metadata)),
  };
  const rows = Object.entries(facts).map(([name, value]) => value && [h("dt", name), h("dd", value)]);
  return card("Details", null, h("dl.facts", rows));
}
