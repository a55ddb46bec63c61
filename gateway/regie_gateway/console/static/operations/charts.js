// Throughput, time to first token, errors and spending, as columns over time.

import { h } from "../ui/dom.js";
import { clock, count, dollars, duration, sum } from "../ui/format.js";
import { card } from "../ui/widgets.js";

const ended = (minute) => minute.completed + minute.failed + minute.cancelled;

export function charts(minutes) {
  const total = (name) => sum(minutes, (minute) => minute[name]);
  const runs = sum(minutes, ended);
  const latest = minutes.findLast((minute) => minute.first_token_p50 !== null);
  const failedShare = `failed, ${runs ? Number(((100 * total("failed")) / runs).toFixed(1)) : 0}% of runs`;
  return [
    chart("Throughput", [count(runs), "runs ended"], minutes, count, 2, [["ended", "good", ended]]),
    chart(
      "Time to first token",
      [latest ? duration(latest.first_token_p50) : "–", "latest median"],
      minutes,
      duration,
      0.1,
      [
        ["p95", "live faint", (minute) => minute.first_token_p95],
        ["median", "live", (minute) => minute.first_token_p50],
      ],
    ),
    chart("Errors", [count(total("failed")), failedShare], minutes, count, 2, [
      ["failed", "bad", (minute) => minute.failed],
    ]),
    chart("Spending", [dollars(total("cost_usd")), "in this period"], minutes, dollars, 0.01, [
      ["spent", "accent", (minute) => minute.cost_usd],
    ]),
  ];
}

/** `layers` are `[name, tone, minute => value]`, drawn one over another. The scale reaches `least` at least. */
function chart(title, [figure, caption], minutes, format, least, layers) {
  const top = roundedUp(Math.max(least, ...layers.flatMap(([, , value]) => minutes.map(value))));
  const column = (minute) => {
    const values = layers
      .map(([name, tone, value]) => ({ name, tone, value: value(minute) }))
      .filter((one) => one.value);
    const reading = values.map(({ name, value }) => `${format(value)} ${name}`).join(", ") || "nothing";
    const bars = values.map(({ tone, value }) => h("i", { class: tone, style: `height: ${(100 * value) / top}%` }));
    return h(".column", { "data-reading": `${clock(minute.at)} · ${reading}` }, bars);
  };
  return card(
    title,
    null,
    h("p.figure", h("strong", figure), h("span", caption)),
    h(".plot", { role: "img", "aria-label": `${title} by the minute`, "data-top": format(top) }, minutes.map(column)),
    h(".axis", h("span", clock(minutes[0].at)), h("span", "by the minute"), h("span", "now")),
  );
}

function roundedUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 5, 6, 8, 10].map((step) => step * magnitude).find((top) => top >= value) ?? value;
}
