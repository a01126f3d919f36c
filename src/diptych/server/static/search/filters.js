// The search filters: a label, a maximum distance, and fields for each metadata column of the index.

import { createElement, getElement, replaceContent, setOptions } from "../common/dom.js";

const RANGE_OPERATORS = { gte: "from", lte: "to" };

const form = getElement("query");
const metadataContainer = getElement("metadata-filters");

const listFilterFields = () => [...form.querySelectorAll("[data-filter]")];

/** Offer the `labels` and the `metadata` columns of the served version, keeping the values that still apply. */
export function configureFilters({ labels, metadata }) {
  getElement("label-field").hidden = !labels.length;
  setOptions(form.elements.label, [["", "any"], ...labels.map((label) => [label, label])]);
  const previousValues = new Map(listFilterFields().map((field) => [field.dataset.filter, field.value]));
  replaceContent(metadataContainer, Object.entries(metadata).map(renderColumnFields));
  for (const field of metadataContainer.querySelectorAll("[data-filter]")) {
    field.value = previousValues.get(field.dataset.filter) ?? "";
    if (field.selectedIndex === -1) field.value = "";
  }
  showActiveFilterCount();
}

/** Return the fields of a search request that the filters set. */
export function readFilters() {
  const { label, distance } = form.elements;
  const conditions = new Map();
  for (const field of metadataContainer.querySelectorAll("[data-filter]")) {
    if (!field.value) continue;
    const { column, operator } = field.dataset;
    conditions.set(column, { ...conditions.get(column), [operator]: field.type === "number" ? field.valueAsNumber : field.value });
  }
  return {
    labels: label.value ? [label.value] : [],
    max_distance: distance.value ? distance.valueAsNumber : null,
    ...(conditions.size && { filter: Object.fromEntries(conditions) }),
  };
}

/** Return a phrase for each active filter, such as "site A". */
export const describeFilters = () => listFilterFields().filter((field) => field.value).map((field) => `${field.dataset.filter} ${field.value}`);

function renderColumnFields([column, { type, values }]) {
  const renderField = (tag, title, operator, properties, ...children) => {
    const attributes = { "data-filter": title, "data-key": title, "data-column": column, "data-operator": operator };
    return createElement("label", title, createElement(tag, { ...attributes, ...properties }, children));
  };
  if (type !== "text") {
    return Object.entries(RANGE_OPERATORS).map(([operator, word]) => renderField("input", `${column} ${word}`, operator, { type, step: "any" }));
  }
  if (!values) return renderField("input", column, "eq", { placeholder: "any" });
  return renderField("select", column, "eq", {}, new Option("any", ""), values.map((value) => new Option(value, value)));
}

function showActiveFilterCount() {
  const activeCount = describeFilters().length;
  getElement("filter-count").textContent = activeCount ? `${activeCount} active` : "";
}

form.addEventListener("input", showActiveFilterCount);
getElement("clear-filters").addEventListener("click", () => {
  for (const field of listFilterFields()) field.value = "";
  form.dispatchEvent(new Event("input"));
});
