// The operator's key, and the requests made with it. The key lasts as long as the tab.

import { Regie } from "./regie.js";

const STORED_AS = "regie.key";

export const storedKey = () => sessionStorage.getItem(STORED_AS);

/** The playground's runs and threads are those of this user, apart from the tenant's own. */
export const regie = new Regie({ token: storedKey, user: "console" });

/** A fragment never reaches a server, and this takes it out of the address bar and the tab's history. */
export function takeKeyFromAddress() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key === null) return;
  history.replaceState(null, "", location.pathname);
  keep(key);
}

export function keep(key) {
  sessionStorage.setItem(STORED_AS, key.trim().replace(/[^!-~]/g, "?")); // A header cannot hold just any character.
}

export function forget() {
  sessionStorage.removeItem(STORED_AS);
}

export const isBadKey = (error) => error.status === 401 || error.status === 403;

export const query = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value));

export const admin = {
  get: (path, fields = {}) => regie.request("GET", `/v1/admin/${path}?${query(fields)}`),
  post: (path, body) => regie.request("POST", `/v1/admin/${path}`, body),
};
