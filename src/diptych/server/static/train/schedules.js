// The model's recurring runs on Kubeflow.

import { fetchJson } from "../common/client.js";
import { createChip, createElement, getElement, replaceContent } from "../common/dom.js";
import { formatTimestamp } from "../common/format.js";

export const SCHEDULE_POLL_INTERVAL_MS = 30_000;

/** Never rejects: an outage of Kubeflow is shown in the list, and does not affect the rest of the view. */
export async function showSchedules() {
  const content = await fetchJson("api/schedules").then(renderSchedules, (error) => createElement("li.error", error.message));
  replaceContent(getElement("schedules"), content);
}

function renderSchedules({ has_endpoint: hasEndpoint, schedules }) {
  if (!hasEndpoint) return createElement("li.muted", "Schedules run on Kubeflow, and this server has no Kubeflow endpoint.");
  return schedules.length ? schedules.map(renderSchedule) : createElement("li.muted", "This model has no schedule.");
}

function renderSchedule({ job, dataset, cron, promote, state, next }) {
  return createElement(
    "li",
    createElement(
      "div.row",
      createElement("strong", dataset ? `${job}: ${dataset}` : job),
      createChip(state, state === "active" ? "success" : "warning"),
      promote && createChip("promotes"),
    ),
    createElement("p.small.muted", createElement("code", cron), " (UTC)"),
    createElement("p", next ? `Next run: ${formatTimestamp(next)}` : "No next run while it is paused."),
  );
}
