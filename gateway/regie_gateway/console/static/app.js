// The console's frame: signing in, navigation, and the fleet's overview, which every page may use.

import { poll } from "./live.js";
import { recordDepths } from "./operations/queues.js";
import { dashboard } from "./operations/dashboard.js";
import { runDetail } from "./operations/run.js";
import { runList } from "./operations/runs.js";
import { tenantList } from "./operations/tenants.js";
import { forgetConversation, playground } from "./playground/page.js";
import { admin, forget, isBadKey, keep, storedKey, takeKeyFromAddress } from "./session.js";
import { h, patch } from "./ui/dom.js";
import { count, sum } from "./ui/format.js";
import { icon } from "./ui/icons.js";

// A page fills `main`, and may return a function that is given each new overview.
const PAGES = {
  playground: ["Playground", playground],
  operations: ["Operations", dashboard],
  runs: ["Runs", (page) => (page.id ? runDetail : runList)(page)],
  tenants: ["Tenants", tenantList],
};

const brand = () => h(".brand", h("img", { src: "console/icon.svg", alt: "" }), "Régie");

class Frame {
  #signedIn = new AbortController();
  #visit = new AbortController();
  #nav = h("nav", { "aria-label": "Pages" });
  #notices = h(".notices", { role: "status" });
  #main = h("main");
  #overview = null;
  #outage = null;
  #onOverview;
  #section;

  constructor() {
    const button = (name, text, onclick) =>
      h("button.quiet", { onclick, "aria-label": text }, icon(name), h("span", text));
    const foot = h(
      ".foot",
      button("theme", "Switch theme", switchTheme),
      button("leave", "Sign out", () => signOut()),
    );
    document.body.replaceChildren(
      h(".frame", h("aside.rail", brand(), this.#nav, foot), h(".stage", this.#notices, this.#main)),
    );
    poll(
      this.#signedIn.signal,
      1,
      () => admin.get("overview"),
      (overview) => this.#show(overview, null),
      (error) => (isBadKey(error) ? signOut(error) : this.#show(this.#overview, error)),
    );
  }

  /** The address is `#/page/id?filters`. */
  route() {
    const [, name, id, filters] = location.hash.match(/^#\/(\w+)(?:\/([\w-]+))?(?:\?(.*))?$/) ?? [];
    this.#section = Object.hasOwn(PAGES, name) ? name : "playground";
    const [title, open] = PAGES[this.#section];
    document.title = `${title} · Régie`;
    this.#visit.abort();
    this.#visit = new AbortController();
    this.#main.replaceWith((this.#main = h("main", { class: this.#section })));
    const page = { main: this.#main, signal: this.#visit.signal, id };
    this.#onOverview = open({ ...page, filters: Object.fromEntries(new URLSearchParams(filters)) });
    this.#show(this.#overview, this.#outage);
  }

  close() {
    forgetConversation();
    this.#signedIn.abort();
    this.#visit.abort();
  }

  #show(overview, outage) {
    if (overview !== this.#overview) recordDepths(overview.queues);
    [this.#overview, this.#outage] = [overview, outage];
    const queues = overview?.queues ?? [];
    patch(
      this.#nav,
      Object.keys(PAGES).map((name) =>
        this.#link(
          name,
          sum(queues, (queue) => queue.depth),
        ),
      ),
    );
    patch(
      this.#notices,
      outage && h("p.notice.bad", h("strong", outage.message), " What you see may be out of date. Trying again."),
      queues.some((queue) => queue.scripted && queue.workers) &&
        h(
          "p.notice",
          h("strong", "A scripted model stands in for Claude."),
          " Set ",
          h("code", "ANTHROPIC_API_KEY"),
          " for real answers and costs.",
        ),
    );
    if (overview) this.#onOverview?.(overview);
  }

  #link(name, depth) {
    const backlog = name === "operations" && depth > 0 && h("span.count", { title: "Runs in the queue" }, count(depth));
    const attributes = { href: `#/${name}`, "aria-current": name === this.#section && "page" };
    return h("a", attributes, icon(name), h("span", PAGES[name][0]), backlog);
  }
}

let frame = null;

function navigate() {
  const before = storedKey();
  takeKeyFromAddress();
  if (storedKey() !== before) forgetConversation();
  if (storedKey()) (frame ??= new Frame()).route();
  else signOut();
}

function signOut(error) {
  frame?.close();
  frame = null;
  forget();
  const key = h("input", { id: "key", type: "password", placeholder: "rgk_…", required: true, autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    keep(key.value);
    navigate();
  };
  const reason = error && (error.status === 403 ? "That is not an admin key." : error.message);
  document.body.replaceChildren(
    h(
      "form.sign-in.card",
      { onsubmit },
      brand(),
      h("label", { for: "key" }, "Admin key"),
      key,
      reason && h("p.problem", { role: "alert" }, reason),
      h("button.primary", "Open the console"),
      h("p.muted", "To make one, run ", h("code", "regie keys create --tenant NAME --admin")),
    ),
  );
  key.focus();
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem("regie.theme") || system) === "dark" ? "light" : "dark";
  localStorage.setItem("regie.theme", next === system ? "" : next);
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem("regie.theme") ?? "";
}

applyTheme();
addEventListener("hashchange", navigate);
navigate();
