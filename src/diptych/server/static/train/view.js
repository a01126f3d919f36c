// The Train view: the form that starts a run, recent runs and schedules.

import { fetchJson } from "../common/client.js";
import { createElement, getElement, replaceContent, setMessage, setOptions } from "../common/dom.js";
import { requestPermission } from "../common/session.js";
import { addSubmitListener, Task } from "../common/task.js";
import { renderRun } from "./runs.js";
import { SCHEDULE_POLL_INTERVAL_MS, showSchedules } from "./schedules.js";

const IDLE_POLL_INTERVAL_MS = 6000;
const TARGET_LABELS = { local: "This server", kubeflow: "Kubeflow" };
const RUNNING_STATUS = { tone: "accent", text: "is in progress." };
const FAILED_STATUS = { tone: "error", text: "has failed. Its card or the server's log gives the cause." };
// Exit code 0 does not imply that the version passed the gate.
const STATUS_BY_EXIT_CODE = {
  0: { tone: "muted", text: "has finished. Its card has the result." },
  3: { tone: "warning", text: "has ended without a promotion. Its card gives the reason." },
};

const form = getElement("new-run");
const fields = form.elements;
const startTask = new Task(getElement("run-status"), { isCancelable: false });
let latestRequest;
let isLaunchActive = false;
let nextRunsPollTime = 0;
let nextSchedulesPollTime = 0;

export async function refreshTrain(_, isOpening) {
  if (isOpening || Date.now() > nextSchedulesPollTime) {
    nextSchedulesPollTime = Date.now() + SCHEDULE_POLL_INTERVAL_MS;
    showSchedules();
  }
  if (isOpening || Date.now() > nextRunsPollTime) await showRuns();
}

async function showRuns() {
  const request = fetchJson("api/runs");
  latestRequest = request;
  const { datasets, targets, launch, runs, mlflow } = await request;
  if (request !== latestRequest) return;
  setOptions(fields.dataset, datasets.map((name) => [name, name]));
  setOptions(fields.runTarget, targets.map((target) => [target, TARGET_LABELS[target]]));
  getElement("no-datasets").hidden = datasets.length > 0;
  getElement("run-fields").hidden = !datasets.length;
  showLaunch(launch);
  const cards = runs.map((run) => renderRun(run, mlflow));
  replaceContent(getElement("runs"), cards.length ? cards : createElement("li.muted", "This model has no runs."));
  const isActive = isLaunchActive || runs.some(({ outcome }) => outcome === "running");
  nextRunsPollTime = isActive ? 0 : Date.now() + IDLE_POLL_INTERVAL_MS;
}

function showLaunch(launch) {
  const wasActive = isLaunchActive;
  isLaunchActive = launch?.exit_code === null;
  // An error about the previous state, such as "A run is in progress", no longer applies.
  if (wasActive !== isLaunchActive && !startTask.isRunning) startTask.reset();
  fields.start.ariaDisabled = isLaunchActive;
  if (!launch) return setMessage(getElement("launch"));
  const { tone, text } = isLaunchActive ? RUNNING_STATUS : (STATUS_BY_EXIT_CODE[launch.exit_code] ?? FAILED_STATUS);
  setMessage(getElement("launch"), `The run on ${launch.dataset} ${text}`, tone);
}

async function startRun() {
  const { dataset, preset, runTarget, promote } = fields;
  const body = { dataset: dataset.value, preset: preset.value, place: runTarget.value, promote: promote.checked };
  const { launch } = await fetchJson("api/runs", { body });
  latestRequest = null;
  nextRunsPollTime = 0;
  showLaunch(launch);
}

addSubmitListener(form, startTask.statusElement, async () => {
  if (!(await requestPermission("train")) || isLaunchActive) return;
  if (await startTask.run("Starting…", startRun)) getElement("launch").scrollIntoView({ block: "nearest" });
});
