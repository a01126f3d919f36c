// The withdrawals of every model, with their outstanding work.

import { fetchJson } from "../common/client.js";
import { createChip, createElement, getElement, replaceContent } from "../common/dom.js";
import { formatAttribution, formatCount } from "../common/format.js";
import { Task } from "../common/task.js";

const SUBJECT_TITLES = { record: "A record", group: "A group", either: "A record or group" };

const output = getElement("withdrawals");
const task = new Task(getElement("withdrawals-status"), { scrollsIntoView: false });

export function showWithdrawals() {
  task.run("Checking every store…", async (signal) => {
    const { withdrawals, runs_in_progress: activeRuns, errors } = await fetchJson("api/withdrawals", { signal });
    const outstandingCount = withdrawals.filter(({ complete }) => !complete).length;
    let summary = withdrawals.length ? "Every withdrawal is complete." : "Nothing has been withdrawn.";
    if (outstandingCount) summary = `${formatCount(outstandingCount, "withdrawal")} outstanding.`;
    replaceContent(
      output,
      createElement(`p.${outstandingCount ? "warning" : "muted"}`, summary),
      errors.map((message) => createElement("p.message.error", message)),
      activeRuns.length > 0 && createElement("p.small", `Runs in progress: ${activeRuns.join(", ")}`),
      createElement("ol.entries", withdrawals.toReversed().toSorted((first, second) => first.complete - second.complete).map(renderWithdrawal)),
    );
  });
}

function renderWithdrawal(withdrawal) {
  const { kind, record, reason, complete, versions_to_retire: versions, purge_counts: purgeCounts } = withdrawal;
  const stores = Object.entries(purgeCounts).map(([store, count]) => `${store.replace("_", " ")} (${count})`);
  return createElement(
    "li",
    createElement(
      "div.row",
      createElement("strong", record ? `Record ${record}` : SUBJECT_TITLES[kind]),
      complete ? createChip("complete", "success") : createChip("outstanding", "warning"),
      createElement("span.end.muted.small", formatAttribution(withdrawal)),
    ),
    reason && createElement("p.muted", reason),
    versions.length > 0 && createElement("p.small", "For ", createElement("code", "diptych retire"), `: ${versions.join(", ")}`),
    stores.length > 0 && createElement("p.small", "For ", createElement("code", "diptych purge"), `: ${stores.join(", ")}`),
  );
}
