// The query form: a text, images or an indexed record.

import { getElement } from "../common/dom.js";
import { buildTextQuery } from "../common/text-query.js";
import { configureFilters, readFilters } from "./filters.js";
import { addFiles, uploadLimits, uploads } from "./uploads.js";

const QUERY_TYPES = ["text", "images", "record"];
const CROSS_MODAL_TARGETS = { text: "images", images: "texts" };

const form = getElement("query");
const fields = form.elements;
let modelKind = "report";

export function configureQueryForm(server) {
  modelKind = server.kind;
  Object.assign(uploadLimits, { max_images: server.max_images, max_bytes: server.max_bytes });
  getElement("title-field").hidden = modelKind !== "procedure";
  getElement("text-label").textContent = modelKind === "procedure" ? "Steps, one to a line" : "Report or caption";
  configureFilters(server);
}

/** Return the body of a search request. `images` holds each upload's id, in place of its content. */
export function readQuery() {
  const queryType = fields.queryType.value;
  const input = {
    text: { ...buildTextQuery(fields.text.value, modelKind), ...(modelKind === "procedure" && { title: fields.heading.value }) },
    images: { images: uploads.map((upload) => upload.id) },
    record: { id: fields.recordId.value.trim() },
  }[queryType];
  const target = fields.target.value || CROSS_MODAL_TARGETS[queryType] || "images";
  // An explanation needs a text and images.
  return { ...input, ...readFilters(), target, k: fields.k.valueAsNumber, explain: target === CROSS_MODAL_TARGETS[queryType] };
}

/** Fill the form with a search for the cases that are nearest to an indexed record, and submit it. */
export function searchSimilarCases(recordId) {
  fields.recordId.value = recordId;
  selectQueryType("record");
  fields.recordId.focus({ preventScroll: true });
  form.requestSubmit();
}

function selectQueryType(queryType) {
  fields.queryType.value = queryType;
  for (const name of QUERY_TYPES) getElement(`${name}-fields`).hidden = name !== queryType;
}

function handleFiles(files) {
  if (!files.length || getElement("search-view").hidden) return;
  selectQueryType("images");
  form.dispatchEvent(new Event("input"));
  addFiles([...files]);
}

form.addEventListener("change", () => selectQueryType(fields.queryType.value));
// After Back, the browser restores the radio buttons without a change event.
addEventListener("pageshow", () => selectQueryType(fields.queryType.value));
fields.text.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
fields.files.addEventListener("change", () => {
  handleFiles([...fields.files.files]);
  fields.files.value = "";
});
addEventListener("paste", (event) => {
  if (event.target !== fields.text) handleFiles(event.clipboardData.files);
});
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  const isNativeDrop = event.dataTransfer.files.length ? event.target.matches("[type=file]:not([name=files])") : event.target.matches("input, textarea");
  if (isNativeDrop) return;
  event.preventDefault();
  handleFiles(event.dataTransfer.files);
});
