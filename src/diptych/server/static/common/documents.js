// The dialog that shows a version's HTML documents in a sandboxed frame.

import { sendRequest } from "./client.js";
import { createButton, createElement, getElement, replaceContent } from "./dom.js";
import { Task } from "./task.js";

const TITLES = { report: "Evaluation report", validation: "Validation report", dossier: "Audit report" };

const dialog = getElement("viewer");
const downloadLink = dialog.querySelector("a");
const task = new Task(getElement("viewer-status"));

/** Render a button for each document of a version. `openRoute` is the document that is on screen, if any. */
export function renderDocumentButtons(modelName, version, openRoute) {
  return Object.entries(TITLES).map(([route, title]) =>
    createButton(title, () => openDocument(modelName, version, route), {
      "data-key": `${route}-${version}`,
      ...(openRoute && { "aria-pressed": route === openRoute }),
    }),
  );
}

function openDocument(modelName, version, route) {
  const title = `${TITLES[route]}: ${modelName}, version ${version}`;
  dialog.querySelector("h2").textContent = title;
  replaceContent(getElement("viewer-documents"), renderDocumentButtons(modelName, version, route));
  dialog.querySelector("iframe")?.remove();
  downloadLink.hidden = true;
  if (!dialog.open) dialog.showModal();
  task.run("Loading the document…", async (signal) => {
    const response = await sendRequest(`api/versions/${version}/${route}`, { signal });
    const html = await response.text();
    URL.revokeObjectURL(downloadLink.href);
    downloadLink.href = URL.createObjectURL(new Blob([html], { type: "text/html" }));
    downloadLink.download = `${modelName}-${version}-${route}.html`;
    downloadLink.hidden = false;
    // A new frame in an open dialog: Chromium does not paint a frame that navigated while it was hidden.
    dialog.append(createElement("iframe", { sandbox: "", title, srcdoc: html }));
  });
}

dialog.addEventListener("close", () => {
  if (!dialog.open) task.reset();
});
