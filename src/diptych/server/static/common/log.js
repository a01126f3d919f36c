// Polling of the model's event log, so that a view shows changes that were made elsewhere.

import { fetchJson } from "./client.js";
import { setOptions } from "./dom.js";

/** Return a view's `refresh` function, which awaits `listener(log)` whenever the log or the served version changes. */
export function followLog(listener) {
  let previousKey;
  return async ({ version }, isOpening) => {
    const log = await fetchJson("api/log");
    const key = `${log.head} ${log.withdrawals_head} ${version}`;
    if (key === previousKey && !isOpening) return;
    previousKey = undefined; // If the listener fails, the next call repeats it.
    await listener(log, isOpening);
    previousKey = key;
  };
}

/** List the versions of `log` in `select`. The first call selects `defaultVersion`, and later ones keep the selection. */
export function setVersionOptions(select, log, defaultVersion = log.champion) {
  const isFirstCall = !select.length;
  setOptions(select, log.versions.map(({ version, stage }) => [version, `Version ${version} (${stage})`]));
  if (isFirstCall && defaultVersion) select.value = defaultVersion;
}
