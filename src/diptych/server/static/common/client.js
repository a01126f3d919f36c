// The HTTP client. It prompts for the token when the server requires one.

import { buildAuthorizationHeader, promptForToken } from "./session.js";

/** Send a GET request, or a POST request if there is a `body`. Rejects with the server's message. */
export async function sendRequest(path, { body, signal } = {}) {
  const headers = { "Content-Type": "application/json", ...buildAuthorizationHeader() };
  const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.status === 401) {
    // The user may have signed in while this request was in flight.
    if (headers.Authorization === buildAuthorizationHeader().Authorization) await promptForToken();
    return sendRequest(path, { body, signal });
  }
  if (!response.ok) {
    const errorBody = await response.json().catch(() => ({}));
    throw new Error(errorBody.detail ?? `The server responded with status ${response.status}.`);
  }
  return response;
}

export async function fetchJson(path, options) {
  const response = await sendRequest(path, options);
  return response.json();
}

/** Fetch an image as a data URL. An <img> cannot send the Authorization header. */
export async function fetchImage(path, options) {
  const response = await sendRequest(path, options);
  return readDataUrl(await response.blob());
}

export async function readBase64(file) {
  const dataUrl = await readDataUrl(file);
  return dataUrl.split(",")[1] ?? "";
}

function readDataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error("The file cannot be read."));
    reader.readAsDataURL(blob);
  });
}
