// The Inspect view: a version's worst test queries and its suspect labels, with their records.

import { fetchJson } from "../common/client.js";
import { createChip, createDisclosure, createElement, getElement, replaceContent } from "../common/dom.js";
import { formatCount, formatScore } from "../common/format.js";
import { followLog, setVersionOptions } from "../common/log.js";
import { renderRecordContent, renderRecordHeading } from "../common/records.js";
import { Task } from "../common/task.js";

const DIRECTION_TITLES = { t2i: "text to images", i2t: "images to text" };

const form = getElement("inspect-options");
const { version: versionSelect, list: listSwitch } = form.elements;
const task = new Task(getElement("inspect-status"), { scrollsIntoView: false });
let withdrawalsHead;

export const refreshInspect = followLog((log, isOpening) => {
  setVersionOptions(versionSelect, log);
  // Of all log entries, only a withdrawal changes a version's records.
  if (isOpening || log.withdrawals_head !== withdrawalsHead) showInspection();
  withdrawalsHead = log.withdrawals_head;
  showSelectedList();
});

function showSelectedList() {
  for (const { value, checked } of listSwitch) getElement(value).hidden = !checked;
}

function showInspection() {
  getElement("inspection").hidden = true;
  task.run("Ranking the test split…", async (signal) => {
    const inspection = await fetchJson(`api/versions/${versionSelect.value}/inspection`, { signal });
    const { worst_queries: queries, suspect_labels: suspects } = inspection;
    const renderList = (items, renderItem, description, emptyText) => [
      createElement("p.muted", items.length ? description : emptyText),
      inspection.notice && createElement("p.message.warning", inspection.notice),
      createElement("ol.cards", items.map((item, index) => renderItem(item, index + 1, inspection))),
    ];
    const queryDescription = `The lowest ${inspection.metric} among the queries of ${formatCount(inspection.records, "test record")}.`;
    const suspectDescription = `${formatCount(inspection.suspect_count, "record")} with labels that an out-of-fold prediction contradicts. The ${suspects.length} most confident follow.`;
    replaceContent(getElement("worst-queries"), renderList(queries, renderQuery, queryDescription, "There is no query to show."));
    replaceContent(getElement("suspect-labels"), renderList(suspects, renderSuspect, suspectDescription, "No label is suspect."));
    getElement("inspection").hidden = false;
  });
}

function renderContent({ id }, { version, contents }) {
  return renderRecordContent(contents.find((record) => record.id === id), version);
}

function renderQuery(query, rank, inspection) {
  const detail = `${DIRECTION_TITLES[query.direction]}, ${inspection.metric} ${formatScore(query.score)}, its own pair at rank ${query.rank}`;
  const renderHit = (hit, index) =>
    createElement(
      "li.stack",
      renderRecordHeading(hit, { rank: index + 1, detail: hit.relevant ? "relevant" : "not relevant", tag: "h4" }),
      renderContent(hit, inspection),
    );
  return createElement(
    "li",
    renderRecordHeading(query, { rank, detail }),
    renderContent(query, inspection),
    createDisclosure(`retrieved-${inspection.version}-${rank}`, "What it retrieved", createElement("ol.entries", query.retrieved.map(renderHit))),
  );
}

function renderSuspect(suspect, rank, inspection) {
  return createElement(
    "li",
    renderRecordHeading(suspect, { rank, detail: `margin ${formatScore(suspect.score)}` }),
    createElement("div.row", "Predicted label:", createChip(suspect.predicted, "warning")),
    renderContent(suspect, inspection),
  );
}

form.addEventListener("change", ({ target }) => (target === versionSelect ? showInspection() : showSelectedList()));
