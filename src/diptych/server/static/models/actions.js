// The dialog that asks for a reason and a confirmation, and then approves, promotes or rolls back.

import { fetchJson } from "../common/client.js";
import { getElement, moveFocus, setMessage, setOptions, showMessage } from "../common/dom.js";
import { formatRefusal } from "../common/format.js";
import { getUser, requestPermission } from "../common/session.js";
import { addSubmitListener, Task } from "../common/task.js";

const describeReplacement = ({ champion }) => (champion ? `replaces version ${champion}` : "becomes the first champion");

const ACTIONS = {
  approve: {
    verb: "Approve",
    describeEffect: (registry) => `You agree that this version ${describeReplacement(registry)}. It is not promoted yet.`,
    describeResult: ({ version }) => `Approved version ${version}.`,
  },
  promote: {
    verb: "Promote",
    describeEffect: (registry) => `This version ${describeReplacement(registry)} in production. The gate runs first if it has no current result.`,
    describeResult: ({ version, override }) => `Promoted version ${version}${override ? " by override" : ""}.`,
  },
  rollback: {
    verb: "Roll back",
    describeEffect: ({ champion }) => `An earlier champion ${champion ? `replaces version ${champion} in` : "returns to"} production.`,
    describeResult: ({ version }) => `Rolled back to version ${version}.`,
  },
};

const dialog = getElement("action");
const form = dialog.querySelector("form");
const fields = form.elements;
const task = new Task(getElement("action-status"), { isCancelable: false });
let pendingAction;

/** Ask for the confirmation of `action`. `registry` is the state that the user sees. A rollback has no `version`. */
export async function confirmAction(action, registry, version) {
  if (!(await requestPermission("release"))) return;
  const { verb, describeEffect } = ACTIONS[action];
  pendingAction = { action, version, champion: registry.champion };
  setOptions(fields.rollbackTarget, registry.rollback_targets.toReversed().map((target) => [target, `Version ${target}`]));
  form.reset();
  task.reset();
  setMessage(getElement("models-status"));
  dialog.querySelector("h2").textContent = `${verb} ${registry.name}${version ? `, version ${version}` : ""}?`;
  getElement("action-effect").textContent = `${describeEffect(registry)} The log records your reason and your name, ${getUser()}.`;
  getElement("rollback-field").hidden = action !== "rollback";
  getElement("override-field").hidden = action !== "promote";
  fields.confirm.textContent = verb;
  dialog.showModal();
}

async function submitAction() {
  const { action, version, champion } = pendingAction;
  const body = {
    version: version ?? Number(fields.rollbackTarget.value),
    reason: fields.reason.value,
    expected_champion: champion ?? 0,
    ...(action === "promote" && { override: fields.override.checked }),
  };
  const result = await fetchJson(`api/${action}`, { body }).catch((error) => {
    throw new Error(formatRefusal(error.message));
  });
  dialog.close();
  showMessage(getElement("models-status"), ACTIONS[action].describeResult(result), "success");
  // The button that opened the dialog disappears with the change.
  moveFocus(getElement("models-status"));
}

addSubmitListener(form, task.statusElement, () => task.run("Waiting for the registry…", submitAction));
fields.cancel.addEventListener("click", () => task.isRunning || dialog.close());
// The request continues after the dialog closes, and its refusal would be lost.
dialog.addEventListener("cancel", (event) => task.isRunning && event.preventDefault());
