// Régie's browser module: starts a run, streams it, and resumes by itself when a connection or a gateway dies.
//
//   const regie = new Regie({ token });
//   const run = regie.start("Hello", { thread_id: "t1" });
//   for await (const _ of run) output.textContent = run.text;
//   if (run.status === "waiting") await run.confirm(run.pending.map(({ id }) => ({ id, approve: true }))).finished();

const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 2000;

/** A refusal, with the server's stable `code`; or `unreachable`, with status 0. A failed run is not thrown. */
export class RegieError extends Error {
  constructor({ status, code, detail, limit = null, retry_after = null }, options) {
    super(detail, options);
    Object.assign(this, { name: "RegieError", status, code, limit, retryAfter: retry_after });
  }
}

export class Regie {
  /**
   * @param token A user token or API key, or a function that gives one before each request.
   * @param url The gateway; by default the one that served this module.
   * @param user The user that an API key acts for.
   * @param retrySeconds How long a run keeps trying to reconnect.
   * @param silenceSeconds After this long without even a heartbeat, a connection counts as dead.
   */
  constructor({ token, url = new URL("..", import.meta.url), user, retrySeconds = 60, silenceSeconds = 45 }) {
    Object.assign(this, { token, url: String(url).replace(/\/+$/, ""), user, retrySeconds, silenceSeconds });
  }

  /** `fields` are those of `POST /v1/runs`. Nothing is sent until the run is iterated. */
  start(input, { idempotencyKey = randomId(), ...fields } = {}) {
    const body = { ...fields, input, mode: "stream" };
    return new Run(this, null, { path: "/v1/runs", body, headers: { "Idempotency-Key": idempotencyKey } });
  }

  /** Replays a run from its start and follows it, as after a reload. */
  watch(runId) {
    return new Run(this, runId, null);
  }

  /** Follows whatever runs on a thread, or does `after` a run. From the call of `onOpen` on, nothing is missed. */
  follow(threadId, { after, onOpen } = {}) {
    const query = after ? `?${new URLSearchParams({ after })}` : "";
    return new Thread(this, `/v1/threads/${encodeURIComponent(threadId)}/events${query}`, onOpen);
  }

  /** Any JSON route. It is tried once. */
  async request(method, path, body) {
    const response = await this.fetch(method, path, { body });
    return response.status === 204 ? null : response.json().catch(unreachable);
  }

  /** The response to an authenticated request, unless it is a refusal. */
  async fetch(method, path, { body, headers: more, signal } = {}) {
    const token = typeof this.token === "function" ? await this.token() : this.token;
    const headers = new Headers({ Authorization: `Bearer ${token}`, ...more });
    if (this.user) headers.set("Regie-User", String.fromCharCode(...new TextEncoder().encode(this.user)));
    if (body) headers.set("Content-Type", "application/json");
    const options = { method, headers, signal, body: body && JSON.stringify(body), cache: "no-store" };
    const response = await fetch(this.url + path, options).catch(unreachable);
    if (response.ok) return response;
    const problem = await response.json().catch(() => null); // A proxy's error page is not JSON.
    throw new RegieError({
      code: "http_error",
      detail: `HTTP ${response.status}`,
      ...problem,
      status: response.status,
    });
  }
}

/** Iterate it for events (`{id, event, data}`) up to the next `done`. Its fields always sum up those so far. */
class Run {
  status = "queued";
  position = null;
  waitsFor = null;
  /** `{type: "text" | "thinking", text}` and `{type: "tool", id, name, input, progress, result}`, in order. */
  parts = [];
  /** The data of the `file` and `omitted` events. No `reset` takes them back. */
  files = [];
  omitted = [];
  pending = [];
  usage = null;
  output = null;
  error = null;
  stopReason = null;

  #regie;
  #post; // The request that starts or continues the run, until a gateway has taken it.
  #lastEventId = null;
  #turnStart = 0;
  #cancelWanted = false;
  #closing = new AbortController();

  constructor(regie, id, post) {
    this.id = id;
    this.#regie = regie;
    this.#post = post;
  }

  get text() {
    return this.parts.map((part) => (part.type === "text" ? part.text : "")).join("");
  }

  /** Answers the pending calls: `[{id, approve, reason?} or {id, result}]`. Iterate again for the rest. */
  confirm(decisions) {
    this.#post = { path: `${this.#path}/confirm`, body: { decisions } };
    return this;
  }

  /** Stops the run for good, as soon as it has an id. Its stream then ends with a `done`. */
  async cancel() {
    this.#cancelWanted = !this.id;
    if (!this.id) return;
    const patience = new Patience(this.#regie.retrySeconds);
    for (;;) {
      try {
        return await this.#regie.request("POST", `${this.#path}/cancel`);
      } catch (error) {
        await patience.waitOrThrow(error);
      }
    }
  }

  /** Stops listening, as breaking out of the loop does. With no other viewer, the run ends after its grace. */
  close() {
    this.#closing.abort();
    this.#closing = new AbortController();
  }

  async finished() {
    for await (const _ of this);
    return this;
  }

  async *[Symbol.asyncIterator]() {
    const closed = this.#closing.signal;
    const patience = new Patience(this.#regie.retrySeconds);
    while (!closed.aborted) {
      try {
        for await (const event of connect(this.#regie, (signal) => this.#open(signal), closed, patience)) {
          if (closed.aborted) return;
          if (!event.event) continue;
          this.apply(event);
          if (this.#cancelWanted) await this.cancel();
          yield event;
          if (event.event === "done") return;
        }
        return;
      } catch (error) {
        // A dead gateway's streams count against the limit until its lease lapses.
        if (!closed.aborted) await patience.waitOrThrow(error, !this.#post && error.status === 429);
      }
    }
  }

  get #path() {
    return `/v1/runs/${encodeURIComponent(this.id)}`;
  }

  /** Either POST is safe to repeat: the first has an idempotency key, and the same answer again only joins. */
  async #open(signal) {
    if (!this.#post) {
      const headers = this.#lastEventId ? { "Last-Event-ID": this.#lastEventId } : {};
      return this.#regie.fetch("GET", `${this.#path}/events`, { headers, signal });
    }
    const response = await this.#regie.fetch("POST", this.#post.path, { ...this.#post, signal });
    this.id = response.headers.get("Location").split("/").pop();
    this.#post = null;
    return response;
  }

  apply({ id, event, data }) {
    this.#lastEventId = id ?? this.#lastEventId;
    this.position = event === "queued" ? data.position : null;
    this.waitsFor = event === "queued" ? data.reason : null;
    if (event !== "done" || data.status !== "waiting") this.pending = [];
    this.status = event === "run" || event === "queued" ? "queued" : "running";
    const tool = data.id && this.parts.findLast((part) => part.id === data.id);
    switch (event) {
      case "turn":
        this.#turnStart = this.parts.length;
        break;
      case "reset":
        this.parts.length = this.#turnStart;
        break;
      case "text":
      case "thinking":
        if (this.parts.length > this.#turnStart && this.parts.at(-1).type === event)
          this.parts.at(-1).text += data.text;
        else this.parts.push({ type: event, text: data.text });
        break;
      case "tool_use":
        this.parts.push({ type: "tool", ...data, progress: null, result: null });
        break;
      case "progress":
        if (tool) tool.progress = data;
        break;
      case "tool_result":
        if (tool) tool.result = data;
        break;
      case "file":
        this.files.push(data);
        break;
      case "omitted":
        this.omitted.push(data);
        break;
      case "confirm_required":
        this.pending = data.calls;
        break;
      case "result":
        this.output = data.output;
        break;
      case "error":
        this.error = data;
        break;
      case "done":
        Object.assign(this, { status: data.status, stopReason: data.stop_reason, usage: data.usage });
    }
  }
}

/** Iterate it for the events of a thread's runs, until `close()`. `run` sums up those of the present one. */
class Thread {
  run = null;

  #regie;
  #path;
  #onOpen;
  #lastEventId = null;
  #closing = new AbortController();

  constructor(regie, path, onOpen) {
    this.#regie = regie;
    this.#path = path;
    this.#onOpen = onOpen;
  }

  close() {
    this.#closing.abort();
  }

  async *[Symbol.asyncIterator]() {
    const closed = this.#closing.signal;
    const patience = new Patience(this.#regie.retrySeconds);
    while (!closed.aborted) {
      const headers = this.#lastEventId ? { "Last-Event-ID": this.#lastEventId } : {};
      const open = (signal) => this.#regie.fetch("GET", this.#path, { headers, signal });
      try {
        for await (const event of connect(this.#regie, open, closed, patience)) {
          if (closed.aborted) return;
          if (!this.#lastEventId) this.#onOpen?.();
          this.#lastEventId = event.id ?? this.#lastEventId;
          if (!event.event) continue;
          const [runId] = this.#lastEventId.split(":");
          if (this.run?.id !== runId) this.run = new Run(this.#regie, runId, null);
          this.run.apply(event);
          yield event;
        }
      } catch (error) {
        if (!closed.aborted) await patience.waitOrThrow(error, Boolean(this.#lastEventId) && error.status === 429);
      }
    }
  }
}

/** The frames of one connection. It throws when that ends, unless there was nothing left to see. */
async function* connect(regie, open, closed, patience) {
  const hangUp = new AbortController();
  const heard = async (promise) => {
    const timer = setTimeout(() => hangUp.abort(), regie.silenceSeconds * 1000);
    return promise.finally(() => clearTimeout(timer));
  };
  try {
    const response = await heard(open(AbortSignal.any([closed, hangUp.signal])));
    if (response.status === 204) return;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = ""; ;) {
      const { value, done } = await heard(reader.read().catch(unreachable));
      if (done) unreachable();
      patience.renew();
      const frames = (rest + value).split("\n\n");
      rest = frames.pop();
      yield* frames.map(parseFrame).filter(Boolean);
    }
  } finally {
    hangUp.abort();
  }
}

/** Backs off between attempts, until so many seconds of them have failed. */
class Patience {
  constructor(seconds) {
    this.limit = seconds * 1000;
    this.renew();
  }

  renew() {
    this.since = null;
    this.delay = FIRST_RETRY_MS;
  }

  async waitOrThrow(error, passing = false) {
    this.since ??= Date.now();
    if (!(passing || isOutage(error)) || Date.now() - this.since >= this.limit) throw error;
    await new Promise((resolve) => setTimeout(resolve, this.delay * (0.5 + Math.random() / 2)));
    this.delay = Math.min(this.delay * 2, LONGEST_RETRY_MS);
  }
}

function isOutage({ status, code }) {
  return ["unreachable", "draining", "store_unavailable"].includes(code) || (code === "http_error" && status >= 502);
}

function unreachable(cause) {
  throw new RegieError({ status: 0, code: "unreachable", detail: "The gateway cannot be reached." }, { cause });
}

function parseFrame(frame) {
  const fields = {};
  for (const line of frame.split("\n")) {
    const colon = line.indexOf(": ");
    if (colon > 0) fields[line.slice(0, colon)] = line.slice(colon + 2);
  }
  if (!fields.event && !fields.id) return null;
  return { id: fields.id ?? null, event: fields.event, data: JSON.parse(fields.data ?? "null") };
}

/** `crypto.randomUUID` is missing on pages served over plain HTTP. */
export function randomId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
