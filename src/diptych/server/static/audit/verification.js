// Verifying a version against its recorded hashes.

import { fetchJson } from "../common/client.js";
import { createElement, getElement, replaceContent } from "../common/dom.js";
import { formatCount, formatTimestamp } from "../common/format.js";
import { addSubmitListener, Task } from "../common/task.js";

const MAX_FINDINGS = 50;

const form = getElement("verify");
const output = getElement("verify-result");
const task = new Task(getElement("verify-status"));

function clearResult() {
  task.reset();
  output.replaceChildren();
}

async function runVerification(signal) {
  const version = form.elements.version.value;
  const result = await fetchJson(`api/versions/${version}/verify`, { body: {}, signal });
  const { ok, checked, problems, notes } = result;
  const summary = ok ? `Version ${version} is intact.` : `Version ${version} has ${formatCount(problems.length, "problem")}.`;
  const signatureNote = result.signature_checked ? "Signatures were checked." : "No signature was checked.";
  replaceContent(
    output,
    createElement(`p.message.${ok ? "success" : "error"}`, summary),
    createElement("p.small.muted", `Checked ${formatTimestamp(Date.now())}: ${checked.join(", ") || "nothing"}. ${signatureNote}`),
    renderFindings(problems, "error"),
    renderFindings(notes, "muted"),
  );
}

function renderFindings(findings, tone) {
  const items = findings.slice(0, MAX_FINDINGS).map(({ part, message }) => createElement("li", createElement(`strong.${tone}`, `${part}: `), message));
  const omittedCount = findings.length - items.length;
  return createElement("ul.entries.small", items, omittedCount > 0 && createElement("li", `${omittedCount} more. `, createElement("code", "diptych verify"), " lists all."));
}

addSubmitListener(form, task.statusElement, async () => {
  clearResult();
  if (await task.run("Hashing the version's files and data…", runVerification)) output.firstChild.scrollIntoView({ block: "nearest" });
});
form.addEventListener("change", clearResult);
