// Signing in and out. The token is sent in a header and never in a cookie, which rules out cross-site request forgery.

import { getElement, setMessage } from "./dom.js";

const TOKEN_PATTERN = /^[!-~]+$/;
const TITLES = { read: "This server needs its token", train: "Sign in as an operator", release: "Sign in as an operator" };
const MISSING_PERMISSION_MESSAGES = {
  train: "Wrong token: it is not an operator's.",
  release: "Wrong token: this needs an operator's personal token, because the log records who acted.",
};

const dialog = getElement("sign-in");
const form = dialog.querySelector("form");
const sessionButton = getElement("session");
let session = { user: null, permissions: [] };
let pendingSignIn = null;

export const buildAuthorizationHeader = (token = sessionStorage.getItem("token")) =>
  token ? { Authorization: `Bearer ${token}` } : {};

export const getUser = () => session.user;

/** Show who is signed in. `server` is a response of /api/server. */
export function updateSession(server) {
  session = server.session;
  const hasToken = Boolean(sessionStorage.getItem("token"));
  getElement("user").textContent = session.user ?? "";
  sessionButton.textContent = hasToken ? "Sign out" : "Sign in";
  // Behind a proxy that identifies the user, the console holds no token.
  sessionButton.hidden = !hasToken && (Boolean(session.user) || !server.available_permissions.includes("train"));
}

/** Resolve to whether the user has `permission`, after a prompt for a token if the current one lacks it. */
export async function requestPermission(permission) {
  if (!session.permissions.includes(permission)) await promptForToken(permission);
  return session.permissions.includes(permission);
}

/** Open the sign-in dialog, and resolve when it closes. Concurrent callers share one dialog. */
export function promptForToken(permission = "read") {
  pendingSignIn ??= new Promise((resolve) => {
    const isRequired = permission === "read";
    form.reset();
    dialog.querySelector("h2").textContent = TITLES[permission];
    form.elements.cancel.hidden = isRequired;
    setMessage(getElement("token-status"));
    form.onsubmit = (event) => {
      event.preventDefault();
      signIn(form.elements.token.value.trim(), permission).then(
        () => dialog.close("accepted"),
        (error) => {
          setMessage(getElement("token-status"), error.message, "error");
          form.elements.token.select();
        },
      );
    };
    dialog.onclose = () => {
      if (isRequired && dialog.returnValue !== "accepted") return dialog.showModal();
      form.reset();
      pendingSignIn = null;
      resolve();
    };
    dialog.returnValue = "";
    dialog.showModal();
  });
  return pendingSignIn;
}

async function signIn(token, permission) {
  if (!TOKEN_PATTERN.test(token)) throw new Error("Wrong token.");
  const response = await fetch("api/server", { headers: buildAuthorizationHeader(token) }).catch(() => null);
  if (response?.status === 401) throw new Error("Wrong token.");
  if (!response?.ok) throw new Error("The server cannot be reached.");
  const server = await response.json();
  if (!server.session.permissions.includes(permission)) throw new Error(MISSING_PERMISSION_MESSAGES[permission]);
  sessionStorage.setItem("token", token);
  updateSession(server);
}

form.elements.cancel.addEventListener("click", () => dialog.close());
sessionButton.addEventListener("click", () => {
  if (!sessionStorage.getItem("token")) return promptForToken("train");
  sessionStorage.removeItem("token");
  // Reloading removes the records that the token gave access to.
  location.reload();
});
