// One thread in the playground: what has been said, and the run that is answering. It knows nothing of the DOM.

import { randomId } from "../regie.js";
import { regie } from "../session.js";

const GRACE_SECONDS = 20; // Time for a reload.
const WITH_RECORDS = 20; // How many earlier answers get their cost looked up.
const SETTLED_ELSEWHERE = ["already_answered", "run_not_waiting"];

/** A question and its answer. `run` is the browser module's run or, for an earlier one, has the same fields. */
class Exchange {
  answers = new Map();
  following = false;
  problem = null;

  constructor(question, run) {
    Object.assign(this, { question, run });
  }
}

export class Conversation {
  exchanges = [];
  loading = false;
  onChange = () => {};

  constructor(agent, id = randomId()) {
    Object.assign(this, { agent, id });
  }

  /** The exchange that is being answered, or that waits for the operator. */
  get active() {
    const last = this.exchanges.at(-1);
    return last && (last.following || last.run.status === "waiting") ? last : null;
  }

  async load() {
    this.loading = true;
    try {
      const { agent, messages, active_run: active } = await this.#thread();
      const earlier = messages.filter((message) => message.role === "user" && message.run_id !== active?.id);
      const runs = earlier.map((asked, place) => earlierRun(asked, messages, place >= earlier.length - WITH_RECORDS));
      this.exchanges = (await Promise.all(runs)).map((run, place) => new Exchange(earlier[place].text, run));
      this.agent = agent;
      if (active) this.#add(new Exchange(questionOf(active.id, messages), regie.watch(active.id)));
    } finally {
      this.loading = false;
      this.onChange();
    }
  }

  send(text) {
    const run = regie.start(text, { agent: this.agent, thread_id: this.id, disconnect_grace: GRACE_SECONDS });
    this.#add(new Exchange(text, run));
  }

  /** The run goes on once each of its pending calls has an answer. */
  answer(decision) {
    const exchange = this.active;
    const { run, answers } = exchange;
    answers.set(decision.id, decision);
    if (run.pending.every((call) => answers.has(call.id))) {
      run.confirm(run.pending.map((call) => answers.get(call.id)));
      this.#follow(exchange);
    }
    this.onChange();
  }

  async stop() {
    const exchange = this.active;
    await exchange.run.cancel();
    if (!exchange.following) this.#follow(exchange);
  }

  #thread() {
    return regie.request("GET", `/v1/threads/${this.id}`);
  }

  #add(exchange) {
    this.exchanges.push(exchange);
    this.#follow(exchange);
  }

  async #follow(exchange) {
    Object.assign(exchange, { following: true, problem: null });
    this.onChange();
    try {
      for await (const { event } of exchange.run) {
        // A question joins its thread only when its run starts, so a reload before that does not find it.
        if (event === "turn") exchange.question ??= questionOf(exchange.run.id, (await this.#thread()).messages);
        this.onChange(event);
      }
    } catch (error) {
      exchange.problem = error.message;
      exchange.answers.clear();
      if (SETTLED_ELSEWHERE.includes(error.code)) {
        exchange.run = regie.watch(exchange.run.id);
        return this.#follow(exchange);
      }
    }
    exchange.following = false;
    this.onChange();
  }
}

function questionOf(runId, messages) {
  return messages.find((message) => message.role === "user" && message.run_id === runId)?.text;
}

/** A thread outlives its runs' records, and then has no cost or ending to show. */
async function earlierRun({ run_id: id, omitted }, messages, withRecord) {
  const blocks = messages.find((message) => message.role === "assistant" && message.run_id === id)?.content ?? [];
  const record = withRecord ? await regie.request("GET", `/v1/runs/${id}`).catch(() => null) : null;
  const resultOf = (call) => blocks.find((block) => block.type === "tool_result" && block.id === call.id);
  const parts = blocks
    .filter((block) => ["text", "thinking", "tool_use"].includes(block.type))
    .map((block) => (block.type === "tool_use" ? { ...block, type: "tool", result: resultOf(block) } : block));
  const output = blocks.find((block) => block.type === "result")?.output ?? null;
  const files = blocks.filter((block) => block.type === "file");
  return { ...record, id, parts, files, omitted, output, pending: [], stopReason: record?.stop_reason };
}
