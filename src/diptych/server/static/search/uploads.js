// The query's images: added by the file picker, drop or paste, and reordered by buttons or drag and drop.

import { fetchImage, readBase64 } from "../common/client.js";
import { createButton, createElement, getElement, replaceContent } from "../common/dom.js";
import { formatCount } from "../common/format.js";
import { Task } from "../common/task.js";

const BASE64_EXPANSION = 4 / 3;

export const uploads = [];
export const uploadLimits = { max_images: Infinity, max_bytes: Infinity };

const list = getElement("uploads");
const task = new Task(getElement("upload-status"));
let draggedIndex = null;
let nextUploadId = 0;
let uploadQueue = Promise.resolve();

/** Append `files` in order, after any that are still pending, and show a message for each one that is rejected. */
export function addFiles(files) {
  const addEachFile = async (signal) => {
    const errorMessages = [];
    for (const file of files) await addFile(file, signal).catch((error) => errorMessages.push(`${file.name}: ${error.message}`));
    if (errorMessages.length) throw new Error(errorMessages.join("\n"));
  };
  uploadQueue = uploadQueue.then(() => task.run(`Reading ${formatCount(files.length, "file")}…`, addEachFile));
}

export const waitForUploads = () => uploadQueue;

async function addFile(file, signal) {
  signal.throwIfAborted();
  const { max_images: maxImages, max_bytes: maxBytes } = uploadLimits;
  if (uploads.length >= maxImages) throw new Error(`a query may have ${maxImages} images.`);
  const encodedBytes = uploads.reduce((sum, upload) => sum + upload.base64.length, file.size * BASE64_EXPANSION);
  if (encodedBytes > maxBytes) throw new Error(`a query may have ${(maxBytes / BASE64_EXPANSION) >> 20} MiB of images.`);
  const base64 = await readBase64(file);
  const preview = await fetchImage("preview", { body: { images: [base64] }, signal });
  uploads.push({ id: nextUploadId++, name: file.name, base64, preview });
  showUploads();
}

function moveUpload(fromIndex, toIndex) {
  if (toIndex < 0 || toIndex >= uploads.length) return;
  uploads.splice(toIndex, 0, ...uploads.splice(fromIndex, 1));
  showUploads();
}

function removeUploads(index, count) {
  uploads.splice(index, count);
  showUploads();
  const neighbor = list.children[Math.min(index, uploads.length - 1)];
  (neighbor?.lastChild ?? getElement("drop").control).focus();
}

function renderUpload({ id, name, preview }, index) {
  // aria-disabled, because a disabled button loses the focus.
  const renderButton = (symbol, label, onclick, isDisabled) =>
    createButton(symbol, onclick, { title: label, "aria-label": label, "aria-disabled": isDisabled, "data-key": `${id}${symbol}` });
  const dragProperties = {
    draggable: true,
    ondragstart: () => (draggedIndex = index),
    ondragend: () => (draggedIndex = null),
    ondrop: () => draggedIndex !== null && moveUpload(draggedIndex, index),
  };
  return createElement(
    "li",
    dragProperties,
    createElement("img", { src: preview, alt: "", draggable: false }),
    createElement("span.small.muted", `${index + 1}. ${name}`),
    renderButton("←", `Move ${name} earlier`, () => moveUpload(index, index - 1), index === 0),
    renderButton("→", `Move ${name} later`, () => moveUpload(index, index + 1), index === uploads.length - 1),
    renderButton("×", `Remove ${name}`, () => removeUploads(index, 1), false),
  );
}

function showUploads() {
  draggedIndex = null;
  replaceContent(list, uploads.map(renderUpload));
  getElement("upload-summary").hidden = !uploads.length;
  getElement("upload-count").textContent =
    uploads.length > 1 ? `These ${uploads.length} images form one query.` : "Further images join this query.";
  list.dispatchEvent(new Event("input", { bubbles: true }));
}

getElement("clear-uploads").addEventListener("click", () => {
  task.reset();
  removeUploads(0, uploads.length);
});
