// Links into the MLflow UI.

import { createDisclosure, createElement } from "./dom.js";

/** Link to `route`. The embedded store has no server of its own, so its link comes with the command that starts one. */
export function renderMlflowLink({ url, is_embedded: isEmbedded }, route) {
  const createLink = (text) => createElement("a", { href: `${url}/#/${route}`, target: "_blank", rel: "noreferrer", "data-key": route }, text);
  if (!isEmbedded) return createLink("MLflow");
  const instructions = ["Run ", createElement("code", "diptych ui"), " on the server's machine, then ", createLink("open MLflow"), " there."];
  return createDisclosure(`mlflow-${route}`, "MLflow", createElement("p.small", instructions));
}
