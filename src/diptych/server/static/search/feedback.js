// The buttons with which a searcher judges a hit's relevance.

import { sendRequest } from "../common/client.js";
import { createButton, createElement, setMessage } from "../common/dom.js";
import { Task } from "../common/task.js";

const INPUT_FIELDS = ["text", "steps", "title", "images", "id"];

/** Render the buttons for one hit of the search with the body `request` and the id `requestId`. */
export function renderFeedback(hitId, requestId, request) {
  const status = createElement("span.message", { role: "status" });
  const task = new Task(status, { isCancelable: false });
  // The server keeps no query by itself, so the judgment includes it.
  const query = Object.fromEntries(Object.entries(request).filter(([name]) => INPUT_FIELDS.includes(name)));
  const renderButton = (text, relevant) => {
    const body = { request_id: requestId, judgments: [{ id: hitId, relevant }], query };
    const sendJudgment = async () => {
      if (!(await task.run("Saving…", () => sendRequest("feedback", { body })))) return;
      for (const other of buttons) other.ariaPressed = other === button;
      setMessage(status, "Saved.", "success");
    };
    const button = createButton(text, sendJudgment, { "aria-pressed": false });
    return button;
  };
  const buttons = [renderButton("Relevant", true), renderButton("Not relevant", false)];
  return createElement("div.row", { role: "group", "aria-label": `Feedback on ${hitId}` }, buttons, status);
}
