// Asks for the service's token, and keeps it for as long as the browser's tab lives.
"use strict";

const TOKEN_KEY = "graphkiln-token";
let tokenAsked = null;

function storedToken() {
  return sessionStorage.getItem(TOKEN_KEY);
}

/** The name is null at a service that has no tokens. */
function showTenant(name) {
  const place = document.getElementById("tenant");
  if (name && place.firstChild?.textContent !== name)
    fill(place, h("strong", name), " ", linkButton("Sign out", signOut));
}

function signOut() {
  sessionStorage.removeItem(TOKEN_KEY);
  location.hash = "";
  location.reload();
}

/** Resolves once there is a token other than `refused`. Calls refused together share a dialog. */
async function replaceToken(refused) {
  if (storedToken() !== refused) return;
  tokenAsked ??= askForToken(refused !== null).finally(() => (tokenAsked = null));
  await tokenAsked;
}

function askForToken(again) {
  // A header can hold nothing else.
  const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  const dialog = h(
    "dialog",
    { ariaLabel: "Sign in" },
    h(
      "form",
      { method: "dialog" },
      h("h2", "This service needs a token"),
      again && problem("The service did not accept that token."),
      h("label", "Token", input),
      h("p.muted", "It is kept until you close this tab."),
      h("button.primary", { value: "given" }, "Continue"),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve, reject) => {
    dialog.onclose = () => {
      dialog.remove();
      if (!dialog.returnValue) return reject(new Error("This needs a token. Reload to enter one."));
      sessionStorage.setItem(TOKEN_KEY, input.value.trim());
      resolve();
    };
  });
}
