// The entry point: routes between the views by the URL's hash, and polls the server.

import { refreshAudit } from "./audit/view.js";
import { fetchJson } from "./common/client.js";
import { getElement, moveFocus, setMessage } from "./common/dom.js";
import { updateSession } from "./common/session.js";
import { refreshCompare } from "./compare/view.js";
import { refreshInspect } from "./inspect/view.js";
import { refreshModels } from "./models/view.js";
import { refreshSearch } from "./search/view.js";
import { refreshTrain } from "./train/view.js";

const POLL_INTERVAL_MS = 2000;
// Each function takes the response of /api/server, and whether its view must reload.
const VIEWS = {
  search: refreshSearch,
  models: refreshModels,
  compare: refreshCompare,
  train: refreshTrain,
  audit: refreshAudit,
  inspect: refreshInspect,
};

let pollController = null;

function showView() {
  const requestedView = location.hash.slice(1).split("?")[0];
  const activeView = Object.hasOwn(VIEWS, requestedView) ? requestedView : "search";
  for (const name of Object.keys(VIEWS)) {
    getElement(`${name}-view`).hidden = name !== activeView;
    document.querySelector(`nav a[href="#${name}"]`).ariaCurrent = name === activeView ? "page" : null;
  }
  pollController?.abort();
  pollController = new AbortController();
  pollServer(VIEWS[activeView], pollController.signal);
}

async function pollServer(refreshView, signal) {
  let isOpening = true;
  while (!signal.aborted) {
    if (isOpening || !document.hidden) {
      let warning;
      try {
        const server = await fetchJson("api/server", { signal });
        updateSession(server);
        getElement("serving").textContent = `${server.name} · ${server.version ? `version ${server.version}` : "no version"}`;
        await refreshView(server, isOpening);
        isOpening = false;
        warning = server.problem ?? "";
      } catch (error) {
        isOpening = true; // The server may have restarted with other settings.
        warning = `${error.message} This page may be out of date.`;
      }
      if (!signal.aborted) setMessage(getElement("server-status"), warning, "warning");
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  }
}

addEventListener("hashchange", () => {
  showView();
  // The link that changed the view may have been hidden with the previous one.
  if (!document.activeElement.closest("header")) moveFocus(document.querySelector("main"), { preventScroll: true });
  scrollTo(0, 0);
});
showView();
