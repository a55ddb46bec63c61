// The list of the playground's earlier conversations.

import { act, poll } from "../live.js";
import { regie } from "../session.js";
import { h, patch } from "../ui/dom.js";
import { when } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { askFirst } from "../ui/widgets.js";

export function threadList(signal, currentId) {
  const list = h("ul");
  const row = ({ id, title, agent, updated_at }) => {
    const erase = async () => {
      if (!(await askFirst("Delete this conversation?", `“${title}” and its runs are erased for good.`, "Delete")))
        return;
      const isGone = (await act(regie.request("DELETE", `/v1/threads/${encodeURIComponent(id)}`))) === null;
      if (isGone && id === currentId) location.hash = "#/playground/new";
    };
    return h(
      "li",
      { "data-key": id },
      h(
        "a",
        { href: `#/playground/${id}`, "aria-current": id === currentId && "page" },
        h("span", title),
        h("small", `${agent} · ${when(updated_at)}`),
      ),
      h("button.quiet", { onclick: erase, "aria-label": `Delete ${title}` }, icon("trash")),
    );
  };
  const show = ({ data }) =>
    patch(list, data.length ? data.map(row) : h("li.muted", "Your conversations will be listed here."));
  poll(signal, 10, () => regie.request("GET", "/v1/threads?limit=50"), show);
  return h("aside.threads", h("h2", "Conversations"), list);
}
