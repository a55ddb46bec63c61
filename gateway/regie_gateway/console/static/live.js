// Keeps a page up to date by asking again.

import { toast } from "./ui/widgets.js";

const waiting = new Set();

/** Shows what `load` gives, or its error, and again after each pause until `signal` aborts. A hidden tab rests. */
export async function poll(signal, seconds, load, show, showError = () => {}) {
  while (!signal.aborted) {
    let wake;
    const woken = new Promise((resolve) => waiting.add((wake = resolve)));
    await load()
      .then(
        (value) => signal.aborted || show(value),
        (error) => signal.aborted || showError(error),
      )
      .catch(reportError); // One fault in drawing must not leave the page frozen.
    const timer = document.hidden ? null : setTimeout(wake, seconds * 1000);
    await woken;
    clearTimeout(timer);
    waiting.delete(wake);
  }
}

export function refresh() {
  for (const wake of waiting) wake();
}

/** Waits for something that the operator asked for, and shows its effect or why it failed. */
export async function act(work) {
  try {
    return await work;
  } catch (error) {
    toast(error.message, "bad");
  } finally {
    refresh();
  }
}

document.addEventListener("visibilitychange", refresh);
