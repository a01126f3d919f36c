// The Search view: runs the form's query, and shows its results.

import { fetchJson } from "../common/client.js";
import { createButton, createDisclosure, createElement, getElement, moveFocus, setMessage } from "../common/dom.js";
import { formatCount, formatScore } from "../common/format.js";
import { renderRecordContent, renderRecordHeading } from "../common/records.js";
import { addSubmitListener, Task } from "../common/task.js";
import { renderExplanation } from "./explanation.js";
import { renderFeedback } from "./feedback.js";
import { describeFilters } from "./filters.js";
import { configureQueryForm, readQuery, searchSimilarCases } from "./query.js";
import { uploads, waitForUploads } from "./uploads.js";

const OUT_OF_DISTRIBUTION_WARNING = "This query is unlike the model's training data, so the results may be meaningless.";

const form = getElement("query");
const results = getElement("results");
const moreButton = getElement("more-results");
const searchTask = new Task(getElement("search-status"));
const nextPageTask = new Task(getElement("next-page-status"));
let server = {};
// The search whose results are on screen: its serialized query, its request body and its latest response.
let currentSearch = null;

export async function refreshSearch(serverInfo) {
  if (serverInfo.version && serverInfo.version !== server.version) {
    configureQueryForm({ ...serverInfo, ...(await fetchJson("api/filters")) });
  }
  server = serverInfo;
  markStaleResults();
}

function markStaleResults() {
  let warning = "";
  if (currentSearch && currentSearch.serializedQuery !== JSON.stringify(readQuery())) {
    warning = "These results are out of date: the query or a filter has changed. Search again.";
  } else if (currentSearch && currentSearch.servedVersion !== server.version && currentSearch.response.version !== server.version) {
    warning = `These results are out of date: version ${currentSearch.response.version} is no longer served. Search again.`;
  }
  setMessage(getElement("stale-results"), warning, "warning");
  results.classList.toggle("stale", Boolean(warning));
  moreButton.hidden = Boolean(warning) || !currentSearch?.response.next_offset;
}

function clearResults() {
  currentSearch = null;
  nextPageTask.reset();
  results.replaceChildren();
  getElement("summary").textContent = "";
  setMessage(getElement("notice"));
  markStaleResults();
}

async function runSearch(signal) {
  await waitForUploads();
  const query = readQuery();
  if (query.images?.length === 0) throw new Error("Add an image first.");
  const request = query.images ? { ...query, images: uploads.map((upload) => upload.base64) } : query;
  const filters = describeFilters();
  const response = await fetchJson("search", { body: request, signal });
  currentSearch = { serializedQuery: JSON.stringify(query), request, filters, servedVersion: server.version };
  appendPage(response);
}

async function loadNextPage(signal) {
  const { request, response: previousResponse } = currentSearch;
  const response = await fetchJson("search", { body: { ...request, offset: previousResponse.next_offset }, signal });
  if (response.version !== previousResponse.version) throw new Error("Another version is served now. Search again.");
  const firstIndex = results.children.length;
  appendPage(response);
  moveFocus(results.children[firstIndex] ?? results);
}

function appendPage(response) {
  currentSearch.response = response;
  const offset = results.children.length;
  results.append(...response.results.map((hit, index) => renderHit(hit, offset + index + 1, currentSearch)));
  const { name, version, reranked, notice, out_of_distribution: outOfDistribution } = response;
  getElement("summary").textContent = [
    `${formatCount(results.children.length, "result")} from ${name}, version ${version}${reranked ? ", re-ranked" : ""}.`,
    currentSearch.filters.length > 0 && `Filters: ${currentSearch.filters.join("; ")}.`,
    server.has_feedback && "Feedback is stored together with your query.",
  ].filter(Boolean).join(" ");
  const warnings = [outOfDistribution?.flagged && OUT_OF_DISTRIBUTION_WARNING, notice];
  setMessage(getElement("notice"), warnings.filter(Boolean).join("\n"), "warning");
  markStaleResults();
}

function renderHit(hit, rank, { request, response }) {
  const explanation = hit.explanation && renderExplanation(hit.explanation, response.direction);
  return createElement(
    "li",
    renderRecordHeading(hit, { rank, detail: `distance ${formatScore(hit.distance)}` }),
    renderRecordContent(hit, response.version),
    explanation && Object.assign(createDisclosure(`why-${rank}`, "Why", explanation), { open: rank === 1 }),
    createElement(
      "div.row",
      createButton("Similar cases", () => searchSimilarCases(hit.id)),
      server.has_feedback && renderFeedback(hit.id, response.request_id, request),
    ),
  );
}

// The results are below the form in a narrow viewport, and above the end of a long form in a wide one.
function scrollToResults() {
  const { top } = getElement("summary").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) getElement("summary").scrollIntoView();
}

addSubmitListener(form, searchTask.statusElement, async () => {
  clearResults();
  if (await searchTask.run("Searching…", runSearch)) scrollToResults();
});
form.addEventListener("input", markStaleResults);
moreButton.addEventListener("click", () => nextPageTask.run("Searching…", loadNextPage));
