// How a question and its answer look: text, reasoning, tool cards, files, approvals and cost.

import { act } from "../live.js";
import { regie } from "../session.js";
import { h } from "../ui/dom.js";
import { cost, count, json, plural, words } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { markdown } from "../ui/markdown.js";
import { badge } from "../ui/widgets.js";

/** `onAnswer` is given the operator's decision on a pending call. */
export function exchangeView(exchange, onAnswer) {
  const { question, run, following, problem } = exchange;
  const view = (part) => {
    if (part.type === "tool") return toolCard(part, exchange, onAnswer);
    return part.type === "text"
      ? markdown(part.text)
      : h("details.thinking", h("summary", "Reasoning"), markdown(part.text));
  };
  const trouble = problem ?? (run.error && [run.error.message, " ", h("code", run.error.reason)]);
  return [
    question && h("p.question", question),
    h(
      ".answer",
      { "aria-busy": String(following) },
      run.omitted.map(({ message, reason }) => h("p.verdict.warn", h("span", message, " ", h("code", reason)))),
      run.parts.map(view),
      run.files.map(fileRow),
      run.output !== null && h("pre", json(run.output)),
      trouble && h("p.verdict.bad", { role: "alert" }, h("span", trouble)),
      following ? activity(run) : receipt(run),
    ),
  ];
}

function fileRow(file) {
  const onclick = () => act(download(file));
  return h("p.file", h("button.small", { onclick }, "Download"), h("code", file.name), plural(file.size, "byte"));
}

/** A link cannot send the key. The copy loses its type, so that no browser runs it on the console's origin. */
async function download({ id, name }) {
  const response = await regie.fetch("GET", `/v1/files/${id}/content`);
  const href = URL.createObjectURL(new Blob([await response.blob()], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

function activity({ position, waitsFor }) {
  return h(
    "p.receipt",
    badge(position ? `In the queue, at place ${count(position)} (${waitsFor})` : "Working", position ? "warn" : "live"),
  );
}

function receipt({ id, status, stopReason, usage }) {
  if (!usage) return null;
  const isUsual = status !== "completed" || stopReason === "end_turn";
  const input = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens;
  return h(
    "p.receipt",
    status === "cancelled" && badge("Stopped"),
    !isUsual && badge(words(stopReason ?? "ended"), "warn"),
    h("span", { title: usage.estimated && "A call that was cut short is estimated." }, cost(usage)),
    h("span", `${count(input)} tokens in, ${count(usage.output_tokens)} out`),
    h("a", { href: `#/runs/${id}` }, "Timeline"),
  );
}

function toolCard(call, exchange, onAnswer) {
  const { id, name, input, progress, result } = call;
  const asked = !exchange.following && !exchange.answers.has(id) && exchange.run.pending.find((one) => one.id === id);
  const section = (title, value) => h("", h("h4", title), h("pre", json(value)));
  const glance =
    progress?.message && !result
      ? progress.message
      : Object.values(input)
          .map((one) => JSON.stringify(one))
          .join(", ");
  return h(
    ".tool",
    { "data-key": `${id} ${Boolean(asked)}`, class: asked && "asking", role: "group", "aria-label": name },
    h(
      "details",
      { open: Boolean(asked) },
      h("summary", icon("tool"), h("code", name), h("span.glance", glance), toolState(call, asked, exchange)),
      section("Input", input),
      result &&
        ("content" in result
          ? section("Result", result.content)
          : h("p.muted", "This tool's result is not shown to callers.")),
    ),
    asked && (asked.needs === "result" ? resultForm(id, onAnswer) : approvalForm(id, onAnswer)),
  );
}

function toolState({ id, result }, asked, { following, answers, run }) {
  if (asked) return badge(asked.needs === "result" ? "needs a result" : "needs approval", "warn");
  if (result?.denied) return badge("denied");
  if (result) return result.is_error ? badge("failed") : badge("done", "good");
  if (following) return badge("running");
  return badge(run.status !== "waiting" ? "interrupted" : answers.has(id) ? "answered" : "on hold");
}

function answerForm(label, onSubmit, ...buttons) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit(event.target.elements.text.value);
  };
  return h(
    "form",
    { onsubmit },
    h("input", { name: "text", placeholder: label, "aria-label": label, autocomplete: "off" }),
    buttons,
  );
}

function approvalForm(id, onAnswer) {
  return answerForm(
    "Reason, if you deny it",
    (reason) => onAnswer({ id, approve: false, reason: reason.trim() || null }),
    h("button", "Deny"),
    h("button.primary", { type: "button", onclick: () => onAnswer({ id, approve: true }) }, "Approve"),
  );
}

function resultForm(id, onAnswer) {
  return answerForm(
    "What your frontend would answer",
    (result) => onAnswer({ id, result }),
    h("button", { type: "button", onclick: () => onAnswer({ id, approve: false }) }, "Decline"),
    h("button.primary", "Send result"),
  );
}
