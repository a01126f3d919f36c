// The dialog that shows a record's images at full size.

import { fetchImage } from "./client.js";
import { getElement } from "./dom.js";
import { Task } from "./task.js";

const dialog = getElement("lightbox");
const image = dialog.querySelector("img");
const { previous, next, actualSize } = dialog.querySelector("form").elements;
const task = new Task(getElement("lightbox-status"));

export const buildImagePath = ({ id, version }, position, full = false) =>
  `api/versions/${version}/image?${new URLSearchParams({ id, position, full })}`;

/** Show image number `position` (from 0) of `record`, which has `id`, `version` and `imageCount`. */
export function openLightbox(record, position) {
  const showNeighbor = (offset) => openLightbox(record, (position + offset + record.imageCount) % record.imageCount);
  previous.onclick = () => showNeighbor(-1);
  next.onclick = () => showNeighbor(1);
  previous.hidden = record.imageCount === 1;
  next.hidden = record.imageCount === 1;
  image.alt = `${record.id}, image ${position + 1} of ${record.imageCount}`;
  image.hidden = true;
  dialog.querySelector("h2").textContent = image.alt;
  if (!dialog.open) dialog.showModal();
  task.run("Loading the image…", async (signal) => {
    const url = await fetchImage(buildImagePath(record, position, true), { signal });
    signal.throwIfAborted();
    image.src = url;
    image.hidden = false;
  });
}

dialog.addEventListener("keydown", ({ key }) => {
  // At actual size, the arrow keys scroll the image.
  if (!actualSize.checked && !next.hidden) ({ ArrowLeft: previous, ArrowRight: next })[key]?.click();
});
dialog.addEventListener("close", () => {
  if (!dialog.open) task.reset();
});
