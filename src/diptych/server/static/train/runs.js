// The card of a pipeline run: its outcome, dataset, version, gate result and steps.

import { createChip, createElement } from "../common/dom.js";
import { formatCount, formatDuration, formatRefusal, formatTimestamp } from "../common/format.js";
import { renderMlflowLink } from "../common/mlflow.js";

const DIGEST_LENGTH = 12;
const PROMOTION_OUTCOMES = ["promoted", "refused", "awaiting approval"];
const TONES = {
  done: "success",
  reused: "success",
  passed: "success",
  promoted: "success",
  running: "accent",
  failed: "error",
  refused: "error",
  inconclusive: "warning",
  stopped: "warning",
  "awaiting approval": "warning",
};

export function renderRun(run, mlflow) {
  return createElement(
    "li",
    createElement(
      "div.row",
      createElement("h3", formatTimestamp(run.start)),
      createChip(run.outcome, TONES[run.outcome]),
      run.gate && createChip(`gate ${run.gate}`, TONES[run.gate]),
      createElement("span.end.muted.small", `${formatDuration(run)}, by ${run.user}`),
    ),
    createElement(
      "dl",
      renderField("Dataset", describeDataset(run.dataset)),
      renderField("Version", describeVersion(run)),
      renderField("Run id", createElement("code", run.run_id)),
    ),
    run.cause && createElement("p.message.error", run.cause),
    // A refusal repeats the gate's reasons.
    run.gate_reasons.length > 0 && !run.refusal && createElement(`p.message.${TONES[run.gate]}`, run.gate_reasons.join("\n")),
    run.refusal && createElement(`p.message.${TONES[run.outcome] ?? "error"}`, formatRefusal(run.refusal)),
    createElement("ol.steps", run.steps.map((step) => renderStep(step, run))),
    renderMlflowLink(mlflow, `experiments/${run.experiment_id}/runs/${run.run_id}`),
  );
}

const renderField = (term, value) => [createElement("dt", term), createElement("dd", value)];

function describeDataset(dataset) {
  if (!dataset) return "not validated";
  const parts = [dataset.name, dataset.records && formatCount(dataset.records, "record"), dataset.digest && `digest ${dataset.digest.slice(0, DIGEST_LENGTH)}`];
  return parts.filter(Boolean).join(", ");
}

function describeVersion({ version, created, outcome }) {
  if (!version) return outcome === "running" ? "none yet" : "No version was made.";
  return created === false ? `No new version was made: the result is identical to version ${version}.` : String(version);
}

/** The gate and promote steps finish normally when they refuse, so their status is the run's result. */
function getStepStatus({ name, status, reused }, run) {
  if (status !== "FINISHED") return status === "KILLED" ? "stopped" : status.toLowerCase();
  if (name === "gate") return run.gate ?? "finished";
  if (name === "promote") return PROMOTION_OUTCOMES.includes(run.outcome) ? run.outcome : "finished";
  return reused ? "reused" : "done";
}

function renderStep(step, run) {
  const status = getStepStatus(step, run);
  return createElement(`li.${TONES[status] ?? "muted"}`, createElement("strong", step.name), `${status}, ${formatDuration(step)}`);
}
