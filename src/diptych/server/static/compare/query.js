// One query, searched with both of the compared versions.

import { fetchJson, readBase64 } from "../common/client.js";
import { createElement, getElement, replaceContent } from "../common/dom.js";
import { renderRecordContent, renderRecordHeading } from "../common/records.js";
import { addSubmitListener, Task } from "../common/task.js";
import { buildTextQuery } from "../common/text-query.js";

const HIT_COUNT = 5;

const form = getElement("compare-query");
const results = getElement("compare-results");
const task = new Task(getElement("compare-query-status"));
let comparison;

/** Search the versions of `newComparison` from now on, and discard the results of the previous ones. */
export function configureQuery(newComparison) {
  comparison = newComparison;
  clearResults();
}

function clearResults() {
  task.reset();
  results.replaceChildren();
}

async function searchBothVersions(signal) {
  const { text, images } = form.elements;
  const body = {
    ...(text.value.trim() && buildTextQuery(text.value, comparison.new.kind)),
    images: await Promise.all([...images.files].map(readBase64)),
    k: HIT_COUNT,
  };
  const searchVersion = ({ version }) => fetchJson(`api/versions/${version}/search`, { body, signal });
  const [oldResponse, newResponse] = await Promise.all([comparison.old, comparison.new].map(searchVersion));
  replaceContent(results, renderColumn(oldResponse, newResponse), renderColumn(newResponse, oldResponse));
}

function renderColumn({ version, results: hits, notice }, otherResponse) {
  const renderHit = (hit, index) => {
    const otherRank = otherResponse.results.findIndex(({ id }) => id === hit.id) + 1;
    const detail = `${otherRank ? `rank ${otherRank}` : `not in the top ${HIT_COUNT}`} in version ${otherResponse.version}`;
    return createElement("li", renderRecordHeading(hit, { rank: index + 1, detail, tag: "h4" }), renderRecordContent(hit, version));
  };
  return createElement(
    "div.stack",
    createElement("h3", `Version ${version}`),
    notice && createElement("p.message.warning", notice),
    createElement("ol.cards", hits.map(renderHit)),
  );
}

addSubmitListener(form, task.statusElement, async () => {
  clearResults();
  if (await task.run("Searching. The first query loads each version…", searchBothVersions)) results.scrollIntoView();
});
form.addEventListener("input", clearResults);
form.addEventListener("reset", clearResults);
