// Asynchronous work whose progress, cancellation and error are shown in one status element.

import { createButton, createElement, replaceContent, setMessage, showMessage } from "./dom.js";

export class Task {
  #controller = null;

  /**
   * `isCancelable` is false for a request that changes the server's state: aborting it would not undo the change.
   * `scrollsIntoView` is false for work that can start without the user's action.
   */
  constructor(statusElement, { isCancelable = true, scrollsIntoView = true } = {}) {
    Object.assign(this, { statusElement, isCancelable, scrollsIntoView });
  }

  get isRunning() {
    return this.#controller !== null;
  }

  /**
   * Await `operation(signal)`, and resolve to whether it succeeded. A cancelable task aborts its previous operation, so
   * that a late response cannot replace a newer one. Any other task ignores the call while it is running.
   */
  async run(progressText, operation) {
    if (this.isRunning && !this.isCancelable) return false;
    this.reset();
    const controller = new AbortController();
    this.#controller = controller;
    const initiator = document.activeElement;
    this.#showProgress(progressText, initiator);
    let errorMessage = "";
    try {
      await operation(controller.signal);
    } catch (error) {
      errorMessage = error.message;
    }
    if (controller.signal.aborted) return false;
    if (this.statusElement.contains(document.activeElement)) initiator.focus({ preventScroll: true });
    this.#controller = null;
    setMessage(this.statusElement, errorMessage, "error");
    this.#revealStatus();
    return !errorMessage;
  }

  /** Abort the operation, if there is one, and clear the status. */
  reset() {
    this.#controller?.abort();
    this.#controller = null;
    setMessage(this.statusElement);
  }

  #showProgress(text, initiator) {
    const cancel = () => {
      this.reset();
      setMessage(this.statusElement, "Canceled.");
      initiator.focus();
    };
    this.statusElement.className = "message muted row";
    replaceContent(
      this.statusElement,
      createElement("progress", { "aria-label": text }),
      createElement("span", text),
      this.isCancelable && createButton("Cancel", cancel),
    );
    this.#revealStatus();
  }

  #revealStatus() {
    if (this.scrollsIntoView) this.statusElement.scrollIntoView({ block: "nearest" });
  }
}

/** Call `listener` when `form` is submitted with valid fields. Otherwise show the first invalid field and a message. */
export function addSubmitListener(form, statusElement, listener) {
  // The browser's own validation shows no message for a field inside a closed <details>.
  form.noValidate = true;
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const invalidField = [...form.elements].find((field) => field.willValidate && !field.validity.valid);
    if (!invalidField) return listener();
    const details = invalidField.closest("details");
    if (details) details.open = true;
    invalidField.focus();
    const label = invalidField.labels[0].firstChild.textContent.trim();
    showMessage(statusElement, `${label}: ${invalidField.validationMessage}`, "error");
  });
}
