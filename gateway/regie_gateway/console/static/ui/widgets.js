// The parts that several pages share.

import { h } from "./dom.js";

const TONES = { queued: "warn", waiting: "warn", running: "live", completed: "good", failed: "bad" };

export const badge = (text, tone = TONES[text]) => h("span.badge", { class: tone }, text);

export const empty = (text) => h("p.empty", text);

export const pageHeader = (title, ...tools) => h("header.page-header", h("h1", title), h(".tools", tools));

export function card(title, aside, ...body) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), h(".aside", aside)), body);
}

/** A level meter, which turns amber and then red as it nears its limit. */
export function meter(used, limit, label) {
  const share = limit > 0 ? Math.min(used / limit, 1) : Number(used > 0);
  const attributes = { role: "meter", "aria-label": label, "aria-valuenow": used, "aria-valuemax": limit };
  const tone = share >= 1 ? "bad" : share >= 0.8 ? "warn" : "good";
  return h(".meter", { ...attributes, class: tone, style: `--share: ${used > 0 ? Math.max(share, 0.02) : 0}` });
}

/** `columns` are `[title, item => content, class?]`. On a phone each row becomes a block of labelled values. */
export function table(columns, items, keyOf) {
  const row = (item) => columns.map(([title, cell, kind]) => h("td", { class: kind, "data-label": title }, cell(item)));
  return h(
    ".table",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title)),
        ),
      ),
      h(
        "tbody",
        items.map((item) => h("tr", { "data-key": keyOf(item) }, row(item))),
      ),
    ),
  );
}

/** `choices` are `[value, text]`. */
export function select(label, choices, chosen, onChoice) {
  const options = choices.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("select", { "aria-label": label, onchange: (event) => onChoice(event.target.value) }, options);
}

/** For a button whose meaning changes with a click: the second half of a double click does nothing. */
export const oncePerClick = (action) => (event) => event.detail > 1 || action();

export function toast(text, tone) {
  const node = h(".toast", { role: "alert", class: tone }, text);
  document.querySelector(".toast")?.remove();
  document.body.append(node);
  setTimeout(() => node.remove(), 5000);
}

/** Resolves to whether the operator goes ahead with something that cannot be undone. */
export function askFirst(title, text, action) {
  const dialog = h(
    "dialog",
    { "aria-label": title },
    h("h2", title),
    h("p", text),
    h(
      ".tools",
      h("button", { onclick: () => dialog.close() }, "Go back"),
      h("button.danger.solid", { onclick: () => dialog.close("yes") }, action),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}
