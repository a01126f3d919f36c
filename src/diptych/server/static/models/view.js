// The Models view: registered versions with their metrics, gate results and actions, and the promotion history.

import { fetchJson } from "../common/client.js";
import { renderDocumentButtons } from "../common/documents.js";
import { createButton, createChip, createElement, getElement, moveFocus, replaceContent } from "../common/dom.js";
import { formatAttribution, formatCount, formatInterval, formatScore } from "../common/format.js";
import { followLog } from "../common/log.js";
import { renderMlflowLink } from "../common/mlflow.js";
import { renderStage } from "../common/stages.js";
import { Task } from "../common/task.js";
import { confirmAction } from "./actions.js";
import { renderApprovals, renderGateResults } from "./gate.js";
import { renderHistory } from "./history.js";

const PAGE_SIZE = 30;

const olderButton = getElement("older-versions");
const olderTask = new Task(getElement("older-status"));
let versionLimit = PAGE_SIZE;
let latestRequest;

export const refreshModels = followLog(showVersions);

async function showVersions() {
  const request = fetchJson(`api/versions?limit=${versionLimit}`);
  latestRequest = request;
  const registry = await request;
  if (request !== latestRequest) return;
  const omittedCount = registry.version_count - registry.versions.length;
  replaceContent(getElement("production"), renderProduction(registry));
  replaceContent(getElement("versions"), registry.versions.map((version) => renderVersion(version, registry)));
  replaceContent(getElement("history"), renderHistory(registry.history));
  olderButton.textContent = `Show older versions (${omittedCount})`;
  olderButton.hidden = !omittedCount;
}

function renderActionButton(text, action, registry, version) {
  const properties = { "data-key": `${action}-${version}`, className: "action" };
  return registry.can_release && createButton(text, () => confirmAction(action, registry, version), properties);
}

function renderProduction(registry) {
  const { name, champion, required_approvals: requiredApprovals } = registry;
  const setupNote = ["To approve, promote and roll back here, start the server with ", createElement("code", "DIPTYCH_OPERATOR_TOKENS"), "."];
  return [
    createElement("strong", champion ? `Version ${champion} of ${name} is in production.` : `No version of ${name} is in production.`),
    requiredApprovals > 0 && createElement("span.muted", `A promotion needs ${formatCount(requiredApprovals, "approval")}.`),
    registry.rollback_targets.length > 0 && renderActionButton("Roll back…", "rollback", registry),
    !registry.can_release && createElement("span.muted.small", setupNote),
  ];
}

function renderVersion(summary, registry) {
  const { version, stage, approvals } = summary;
  const isCandidate = stage !== "champion" && stage !== "retired";
  const comparisonHash = `#compare?old=${registry.champion}&new=${version}`;
  return createElement(
    "li",
    createElement(
      "div.row",
      createElement("h3", `Version ${version}`),
      renderStage(stage),
      version === registry.version && createChip("served here", "accent"),
      createElement("span.end.muted.small", formatAttribution(summary)),
    ),
    summary.damaged ? createElement("p.message.error", "Its files are not what was registered.") : renderMetrics(summary),
    renderGateResults(summary),
    isCandidate && renderApprovals(approvals),
    createElement(
      "div.row",
      isCandidate && approvals.required > 0 && renderActionButton("Approve…", "approve", registry, version),
      isCandidate && renderActionButton("Promote…", "promote", registry, version),
      renderDocumentButtons(registry.name, version),
      registry.champion && stage !== "champion" && createElement("a", { href: comparisonHash, "data-key": comparisonHash }, "Compare with the champion"),
      renderMlflowLink(registry.mlflow, `models/${encodeURIComponent(registry.name)}/versions/${version}`),
    ),
  );
}

function renderMetrics(summary) {
  const evaluationNote = summary.test_records
    ? `Scored on ${formatCount(summary.test_records, "test record")}: the mean of both directions, with its 95% interval.`
    : "It has no test records, so it was not scored.";
  const parentNote = summary.derived_from ? `, with the model of version ${summary.derived_from}` : "";
  const indexNote = `Indexes ${formatCount(summary.indexed_records, "record")}${parentNote}.`;
  return [createElement("div.metrics", summary.metrics.map(renderMetric)), createElement("p.muted.small", `${evaluationNote} ${indexNote}`)];
}

function renderMetric({ title, value, interval }) {
  return createElement(
    "div",
    createElement("span.muted.small", title),
    createElement("strong", formatScore(value)),
    createElement("span.muted.small", formatInterval(interval)),
  );
}

olderButton.addEventListener("click", async () => {
  const list = getElement("versions");
  const previousCount = list.children.length;
  versionLimit += PAGE_SIZE;
  if (await olderTask.run("Loading versions…", showVersions)) moveFocus(list.children[previousCount] ?? list);
});
