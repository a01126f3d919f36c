// A version's gate results and approvals.

import { createDisclosure, createElement } from "../common/dom.js";
import { formatAttribution, formatTimestamp } from "../common/format.js";

const OUTCOMES = {
  passed: { tone: "success", symbol: "✓", text: "Passed the gate" },
  inconclusive: { tone: "warning", symbol: "?", text: "Inconclusive at the gate" },
  failed: { tone: "error", symbol: "✗", text: "Did not pass the gate" },
};

/** Render every refusal and override as well as the latest result, which does not cancel them. */
export function renderGateResults({ version, gate_results: gateResults, overrides }) {
  return [
    !gateResults.length && createElement("p.muted", "The gate has not been run on this version."),
    gateResults.map((result) => renderGateResult(result, version)),
    overrides.map((override) => createElement("p.message.warning", `Promoted by override, ${formatAttribution(override)}: ${override.reason}`)),
  ];
}

export function renderApprovals({ required, missing, approvers }) {
  if (!required) return null;
  const names = approvers.length ? ` (${approvers.join(", ")})` : "";
  return createElement(`p.${missing ? "warning" : "success"}`, `Approvals: ${approvers.length} of ${required}${names}`);
}

function renderGateResult({ number, at, outcome, champion, checks }, version) {
  let { tone, text } = OUTCOMES[outcome];
  if (champion === version) {
    // The version was not compared with any other.
    text += ", as the champion already";
    if (outcome === "passed") tone = "muted";
  } else if (champion) {
    text += `, against version ${champion}`;
  }
  const summary = [createElement(`span.${tone}`, text), " ", createElement("span.muted.small", formatTimestamp(at))];
  return createDisclosure(`gate-${number}`, summary, createElement("ul.checks", checks.map(renderCheck)));
}

function renderCheck({ outcome, text }) {
  const { tone, symbol } = OUTCOMES[outcome];
  return createElement("li", createElement(`span.${tone}`, { role: "img", "aria-label": outcome }, symbol), text);
}
