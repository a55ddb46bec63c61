// Numbers and times, as people read them.

export const count = (number) => number.toLocaleString("en-US");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const sum = (items, pick) => items.reduce((total, item) => total + pick(item), 0);

export const words = (code) => code.replaceAll("_", " ");

export function dollars(amount) {
  const digits = Number.isInteger(amount) ? 0 : amount < 0.1 ? 4 : 2;
  return `$${amount.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

export const cost = (usage) => (usage.estimated ? "~" : "") + dollars(usage.cost_usd);

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  if (seconds < 10) return `${Number(seconds.toFixed(1))} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return `${Math.round(seconds / 3600)} h`;
}

export const secondsBetween = (from, to) => (new Date(to ?? Date.now()) - new Date(from)) / 1000;

export const clock = (time) => new Date(time).toLocaleTimeString([], { timeStyle: "short", hourCycle: "h23" });

export function when(time) {
  const isToday = new Date(time).toDateString() === new Date().toDateString();
  const day = isToday ? {} : { month: "short", day: "numeric" };
  return new Date(time).toLocaleString([], {
    ...day,
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    hourCycle: "h23",
  });
}

export const json = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
