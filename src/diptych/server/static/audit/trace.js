// Tracing a record, a group or an image through the versions of every model.

import { fetchJson, readBase64 } from "../common/client.js";
import { createChip, createElement, getElement, replaceContent } from "../common/dom.js";
import { formatAttribution, formatCount, formatTimestamp } from "../common/format.js";
import { renderStage } from "../common/stages.js";
import { addSubmitListener, Task } from "../common/task.js";

const form = getElement("trace");
const { identifier, image } = form.elements;
const output = getElement("trace-result");
const task = new Task(getElement("trace-status"));

async function runTrace(signal) {
  const [file] = image.files;
  const body = file ? { image: await readBase64(file) } : { identifier: identifier.value };
  const { versions, withdrawn, feedback, unsearched } = await fetchJson("api/trace", { body, signal });
  const subject = file?.name ?? body.identifier;
  replaceContent(
    output,
    createElement("p", createElement("strong", subject), ` is in ${versions.length ? formatCount(versions.length, "version") : "no version"}.`),
    withdrawn.map((event) => createElement("p.message.warning", `Withdrawn ${formatAttribution(event)}${event.reason && `: ${event.reason}`}`)),
    unsearched.map((message) => createElement("p.message.error", `Not searched: ${message}`)),
    feedback.map(({ name, items }) => createElement("p", `The feedback on ${name} has ${formatCount(items, "matching item")}.`)),
    createElement("ol.entries", versions.map(renderUsage)),
  );
}

function renderUsage({ name, version, status, records, classifier, production }) {
  const describePeriod = ({ from, until }) => `${formatTimestamp(from)} to ${until ? formatTimestamp(until) : "now"}`;
  const renderRecord = ({ id, roles, matched_by: matchedBy }) =>
    createElement("div.row.small", id, roles.map((role) => createChip(role, "accent")), createElement("span.muted", `matched as ${matchedBy.join(", ")}`));
  return createElement(
    "li",
    createElement("div.row", createElement("strong", `${name}, version ${version}`), renderStage(status)),
    records.map(renderRecord),
    classifier && createElement("p.small.muted", `Its classifier, ${classifier}, was fitted on it too.`),
    production.length > 0 && createElement("p.small.muted", `In production: ${production.map(describePeriod).join("; ")}.`),
  );
}

addSubmitListener(form, task.statusElement, async () => {
  output.replaceChildren();
  if (await task.run("Searching every version…", runTrace)) output.firstChild.scrollIntoView({ block: "nearest" });
});
form.addEventListener("input", ({ target }) => {
  // A trace has one subject.
  (target === image ? identifier : image).value = "";
  task.reset();
  output.replaceChildren();
});
