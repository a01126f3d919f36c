// The tables of a comparison. Each function takes a response of /api/comparison.

import { createDisclosure, createElement, createTable } from "../common/dom.js";
import { formatCount, formatInterval, formatScore } from "../common/format.js";

const CHANGE_TITLES = { settings: "Config", encoders: "Encoders", code: "Code" };
const DATA_TITLES = { records: "Training data", indexed: "Index" };

const listVersionHeadings = (comparison) => [comparison.old, comparison.new].map(({ version }) => `Version ${version}`);

export function renderMetrics(comparison) {
  const { basis } = comparison;
  const rescoredRows = Object.entries(comparison.rescored_metrics).map(([title, values]) => [title, ...values.map(formatScore), formatChange(...values)]);
  const caption = basis.rescored
    ? `Each version on its own test split (${comparison.old.test_records} and ${comparison.new.test_records} records), so these are not comparable`
    : "The mean of both directions, with 95% intervals";
  return [
    createElement("p", basis.text),
    rescoredRows.length > 0 && createTable("On the shared test records", ["Metric", ...listVersionHeadings(comparison), "Change"], rescoredRows),
    renderEstimates(comparison, caption, "Metric", (summary) => summary.metrics),
  ];
}

export function renderSlices(comparison) {
  const caption = `${comparison.new.primary_metric} of each slice's queries, with 95% intervals`;
  if (comparison.old.primary_metric !== comparison.new.primary_metric) return createElement("p.muted", "The versions have different primary metrics.");
  const table = renderEstimates(comparison, caption, "Slice", (summary) => summary.slices);
  if (!table) return createElement("p.muted", "The test records have no labels or metadata.");
  // The table can have hundreds of rows.
  return createElement("div.scroll", { tabIndex: 0, role: "group", "aria-label": "Slices" }, table);
}

export function renderChanges(comparison) {
  const dataChanges = Object.entries(DATA_TITLES).map(([key, title]) => renderDataChanges(title, comparison[key]));
  const valueChanges = Object.entries(CHANGE_TITLES).map(([key, title]) => {
    const rows = Object.entries(comparison[key]).map(([name, values]) => [name, ...values.map((value) => createElement("code", JSON.stringify(value)))]);
    if (!rows.length) return createElement("p", `${title}: no change`);
    const table = createTable(`${title} changes`, ["Key", ...listVersionHeadings(comparison)], rows);
    return Object.assign(createDisclosure(key, `${title}: ${formatCount(rows.length, "change")}`, table), { open: key === "settings" });
  });
  return [dataChanges, valueChanges];
}

/** Render one row for each title among the estimates that `getEstimates` returns for the two versions. */
function renderEstimates(comparison, caption, heading, getEstimates) {
  const estimateMaps = [comparison.old, comparison.new].map((summary) => new Map(getEstimates(summary).map((estimate) => [estimate.title, estimate])));
  const titles = new Set(estimateMaps.flatMap((estimates) => [...estimates.keys()]));
  const isComparable = !comparison.basis.rescored;
  const rows = [...titles].map((title) => {
    const estimates = estimateMaps.map((estimates) => estimates.get(title));
    return [title, ...estimates.map(renderEstimate), ...(isComparable ? [formatChange(...estimates.map((estimate) => estimate?.value))] : [])];
  });
  return rows.length > 0 && createTable(caption, [heading, ...listVersionHeadings(comparison), ...(isComparable ? ["Change"] : [])], rows);
}

function renderEstimate(estimate) {
  if (!estimate) return "–";
  const { value, interval, records } = estimate;
  return [formatScore(value), interval && createElement("small", formatInterval(interval)), records && createElement("small", formatCount(records, "record"))];
}

function formatChange(oldValue, newValue) {
  const change = newValue - oldValue;
  return Number.isNaN(change) ? "–" : change.toLocaleString("en", { minimumFractionDigits: 3, signDisplay: "exceptZero" });
}

function renderDataChanges(title, changes) {
  const entries = Object.entries(changes).filter(([, { count }]) => count > 0);
  if (!entries.length) return createElement("p", `${title}: no change`);
  const summary = entries.map(([kind, { count }]) => `${formatCount(count, "record")} ${kind}`).join(", ");
  const lists = entries.map(([kind, { count, examples }]) =>
    createElement("p.small", createElement("strong", `${kind}: `), examples.join(", "), count > examples.length && ", …"),
  );
  return createDisclosure(title, `${title}: ${summary}`, lists);
}
