// The Compare view. The URL's hash holds the two versions, so that a comparison can be linked to.

import { fetchJson } from "../common/client.js";
import { getElement, replaceContent, setMessage } from "../common/dom.js";
import { followLog, setVersionOptions } from "../common/log.js";
import { Task } from "../common/task.js";
import { configureQuery } from "./query.js";
import { renderChanges, renderMetrics, renderSlices } from "./tables.js";

const form = getElement("compare-versions");
const task = new Task(getElement("compare-status"));

export const refreshCompare = followLog((log, isOpening) => {
  const [newestVersion, previousVersion] = log.versions.map(({ version }) => version);
  const baseVersion = log.champion && log.champion !== newestVersion ? log.champion : previousVersion;
  setVersionOptions(form.elements.old, log, baseVersion);
  setVersionOptions(form.elements.new, log, newestVersion);
  if (!isOpening) return;
  const parameters = new URLSearchParams(location.hash.split("?")[1]);
  for (const select of form.elements) {
    if (log.versions.some(({ version }) => String(version) === parameters.get(select.name))) select.value = parameters.get(select.name);
  }
  showComparison();
});

function showComparison() {
  const parameters = new URLSearchParams(new FormData(form));
  getElement("comparison").hidden = true;
  task.reset();
  if (parameters.get("old") === parameters.get("new")) {
    setMessage(task.statusElement, form.elements.old.length > 1 ? "Select two different versions." : "This model has only one version.");
    return;
  }
  task.run("Comparing…", async (signal) => {
    const comparison = await fetchJson(`api/comparison?${parameters}`, { signal });
    replaceContent(getElement("compare-metrics"), renderMetrics(comparison));
    replaceContent(getElement("compare-slices"), renderSlices(comparison));
    replaceContent(getElement("compare-changes"), renderChanges(comparison));
    configureQuery(comparison);
    getElement("comparison").hidden = false;
  });
}

form.addEventListener("change", () => {
  history.replaceState(null, "", `#compare?${new URLSearchParams(new FormData(form))}`);
  showComparison();
});
