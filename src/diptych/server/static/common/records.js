// A record's heading, thumbnails and text.

import { fetchImage } from "./client.js";
import { createButton, createChip, createElement } from "./dom.js";
import { buildImagePath, openLightbox } from "./lightbox.js";

const imagePaths = new WeakMap();

// Each thumbnail is fetched as it nears the viewport.
const thumbnailObserver = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (!isIntersecting) continue;
      thumbnailObserver.unobserve(target);
      fetchImage(imagePaths.get(target)).then((url) => (target.src = url), (error) => (target.alt = error.message));
    }
  },
  { rootMargin: "400px" },
);

/** Render a record's id and labels. `rank` and `detail` are optional. */
export function renderRecordHeading({ id, labels, metadata }, { rank, detail, tag = "h3" } = {}) {
  const metadataEntries = Object.entries(metadata ?? {}).filter(([, value]) => value !== null);
  return createElement(
    "div.row",
    rank && createElement("span.rank", rank),
    createElement(tag, id),
    labels.map((label) => createChip(label, "accent")),
    metadataEntries.map(([column, value]) => createChip(`${column}: ${value}`)),
    detail && createElement("span.end.muted.small", detail),
  );
}

/** Render the content of a record in the index of `version`, or the notice that says why there is none. */
export function renderRecordContent({ id, content, notice }, version) {
  if (!content) return notice && createElement("p.message.warning", notice);
  return createElement("div.record", renderThumbnails({ id, version, imageCount: content.image_count }), renderText(id, content));
}

function renderThumbnails(record) {
  const buttons = Array.from({ length: record.imageCount }, (_, position) => {
    const image = createElement("img", { alt: "" });
    imagePaths.set(image, buildImagePath(record, position));
    thumbnailObserver.observe(image);
    const children = [image, record.imageCount > 1 && createElement("span.rank", position + 1)];
    return createButton(children, () => openLightbox(record, position), { "aria-label": `Open image ${position + 1} of ${record.id}` });
  });
  return buttons.length > 0 && createElement("div.thumbnails", buttons);
}

function renderText(id, { title, text, steps }) {
  // A long text scrolls, so the keyboard must be able to reach it.
  const scrollProperties = { tabIndex: 0, role: "group", "aria-label": `Text of ${id}` };
  const passage = text ? createElement("p", text) : steps.length > 0 && createElement("ol", steps.map((step) => createElement("li", step)));
  return createElement("div", title && createElement("strong", title), passage && createElement("div.passage", scrollProperties, passage));
}
