// The playground: chat with any agent. The address names the thread, so a reload picks it up in mid-answer.

import { act, poll, refresh } from "../live.js";
import { regie } from "../session.js";
import { h, patch } from "../ui/dom.js";
import { dollars, sum } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { badge, empty, oncePerClick, select } from "../ui/widgets.js";
import { Conversation } from "./conversation.js";
import { exchangeView } from "./exchange.js";
import { threadList } from "./threads.js";

const NEAR_THE_END = 80;

// They go on streaming while the operator looks at another page or conversation.
let current = null;
let answering = [];

export function forgetConversation() {
  for (const conversation of [current, ...answering]) conversation?.active?.run.close();
  [current, answering] = [null, []];
}

export function playground({ main, signal, id }) {
  if (!current || (id && id !== current.id)) {
    answering = [...new Set([current, ...answering])].filter((conversation) => conversation?.active?.following);
    const [isNew, known] = [!id || id === "new", answering.find((conversation) => conversation.id === id)];
    current = known ?? new Conversation(current?.agent, isNew ? undefined : id);
    if (!isNew && !known) act(current.load().catch(unlessNew));
  }
  history.replaceState(null, "", `#/playground/${current.id}`);
  new Chat(current, main, signal);
}

/** A thread exists only once something has been said in it. */
function unlessNew(error) {
  if (error.code !== "thread_not_found") throw error;
}

class Chat {
  #agents = null;
  #header = h("header");
  #messages = h(".messages");
  #scroller = h(".scroller", this.#messages);
  #button = h("span");
  #input = h("textarea", { rows: 1, "aria-label": "Message", onkeydown: (event) => this.#onKey(event) });
  #settled = new WeakMap();
  #frame = null;

  constructor(conversation, main, signal) {
    Object.assign(this, { conversation, main });
    const composer = h("form.composer", { onsubmit: (event) => this.#send(event) }, this.#input, this.#button);
    main.append(threadList(signal, conversation.id), h("section.chat", this.#header, this.#scroller, composer));
    conversation.onChange = (event) => {
      if (event === "run") refresh();
      this.#frame ??= requestAnimationFrame(() => this.#render());
    };
    poll(
      signal,
      5,
      () => regie.request("GET", "/v1/agents"),
      ({ data }) => {
        this.#agents = data;
        conversation.agent ??= (data.find((agent) => agent.served) ?? data[0])?.name;
        this.#render();
      },
    );
    if (matchMedia("(hover: hover)").matches) this.#input.focus();
    this.#render();
  }

  get #maySend() {
    const { agent, active, loading } = this.conversation;
    return agent && !active && !loading;
  }

  #onKey(event) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) this.#send(event);
  }

  #send(event) {
    event.preventDefault();
    if (!this.#maySend || !this.#input.value.trim()) return;
    this.conversation.send(this.#input.value.trim());
    this.#input.value = "";
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  #render() {
    this.#frame = null;
    const { agent: name, exchanges, active, loading } = this.conversation;
    const agent = this.#agents?.find((one) => one.name === name);
    const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
    patch(this.#header, this.#tools(agent));
    if (exchanges.length) this.#renderExchanges();
    else patch(this.#messages, this.#agents && !loading && welcome(agent));
    const stop = {
      type: "button",
      "aria-label": "Stop",
      "data-key": "stop",
      onclick: oncePerClick(() => act(this.conversation.stop())),
    };
    const send = { "aria-label": "Send", disabled: !this.#maySend };
    patch(this.#button, h("button.primary", active ? stop : send, icon(active ? "stop" : "send")));
    this.#input.placeholder = name ? `Message ${name}` : "";
    const wasAtTheEnd = scrollHeight - scrollTop - clientHeight < NEAR_THE_END;
    if (exchanges.length && wasAtTheEnd) this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  /** Only the last exchange can change, so the others are drawn once. */
  #renderExchanges() {
    const { exchanges } = this.conversation;
    const view = (exchange, place) =>
      this.#settled.get(exchange) ??
      h(
        "article",
        { "data-key": place },
        exchangeView(exchange, (one) => this.conversation.answer(one)),
      );
    patch(this.#messages, exchanges.map(view));
    exchanges.slice(0, -1).forEach((exchange, place) => this.#settled.set(exchange, this.#messages.children[place]));
  }

  #tools(agent) {
    const { conversation } = this;
    const choose = (name) => {
      conversation.agent = name;
      if (conversation.exchanges.length)
        location.hash = "#/playground/new"; // A thread is bound to its agent.
      else this.#render();
    };
    const choices = (this.#agents ?? []).map(({ name }) => [name, name]);
    const spent = sum(conversation.exchanges, ({ run }) => run.usage?.cost_usd ?? 0);
    const toggle = () => this.main.classList.toggle("listing");
    return [
      h("span", choices.length > 0 && select("Agent", choices, conversation.agent, choose)),
      h(
        "span.model",
        agent && [agent.scripted ? "scripted model" : agent.model, !agent.served && badge("no worker", "bad")],
      ),
      h("span.spent", { title: "The cost of this conversation" }, spent > 0 && dollars(spent)),
      h("button.narrow-only", { onclick: toggle, "aria-label": "Conversations" }, icon("history")),
      h(
        "a.button",
        { href: "#/playground/new", "aria-label": "New chat" },
        icon("plus"),
        h("span.wide-only", "New chat"),
      ),
    ];
  }
}

function welcome(agent) {
  if (!agent)
    return empty(["No worker has published an agent yet. Start one with ", h("code", "regie worker agents.py"), "."]);
  const chip = ({ name, confirm }) => h("li", h("code", name), confirm && h("small", "asks first"));
  return h(
    ".welcome",
    h("img", { src: "console/icon.svg", alt: "" }),
    h("h1", agent.name),
    h("p", agent.description || "Send a message to try this agent."),
    h("ul", { "aria-label": "Tools" }, agent.tools.map(chip)),
  );
}
