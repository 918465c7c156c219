// The service's REST API. Paths are relative, so a proxy may serve it under a prefix.
"use strict";

const PASSING_STATUSES = [429, 502, 503];
const RETRY_MILLISECONDS = [300, 600, 1200, 2400, 4000];
// A person is looking at the progress, though the request itself does not wait.
const FOREGROUND = { "X-Graphkiln-Priority": "foreground" };

/** Resolves to the body as a Blob. It rides out an outage, but gives an upload only a few tries. */
async function callService(path, options = {}) {
  for (let failures = 0; ; failures++) {
    try {
      const body = await callOnce(path, options);
      showOutage("");
      return body;
    } catch (error) {
      const isSpent = options.body && failures >= RETRY_MILLISECONDS.length;
      const goesOn = error.isPassing && !isSpent;
      showOutage(goesOn ? `${error.message} Trying again…` : "");
      if (!goesOn) throw error;
    }
    await pause(RETRY_MILLISECONDS[failures] ?? RETRY_MILLISECONDS.at(-1));
  }
}

async function callOnce(path, options) {
  for (;;) {
    const token = storedToken();
    const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
    const response = await fetch(`v1/${path}`, { ...options, headers }).catch(unreachable);
    if (response.ok) {
      showTenant(response.headers.get("X-Graphkiln-Tenant"));
      return response.blob().catch(unreachable);
    }
    if (response.status !== 401) throw await refusal(response);
    await replaceToken(token);
  }
}

function unreachable(error) {
  if (error.name === "AbortError") throw error;
  throw Object.assign(new Error("The service cannot be reached."), { isPassing: true });
}

async function refusal(response) {
  // A proxy's error is no problem document.
  const { detail, code } = await response.json().catch(() => ({}));
  return Object.assign(new Error(detail ?? `The service answered ${response.status}.`), {
    code,
    isPassing: PASSING_STATUSES.includes(response.status),
  });
}

function showOutage(message) {
  const banner = document.getElementById("outage");
  if (banner.textContent !== message) banner.textContent = message;
}

function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

async function jsonFromService(path, options) {
  return JSON.parse(await (await callService(path, options)).text());
}

const service = {
  targets: async (signal) => (await jsonFromService("targets", { signal })).targets,
  recent: async (signal) => (await jsonFromService("compilations", { signal })).compilations,
  compile: (body, query, signal) =>
    jsonFromService(`compilations?${query}`, { method: "POST", headers: FOREGROUND, body, signal }),
  compilation: (id, signal) => jsonFromService(`compilations/${id}`, { signal }),
  cancel: (id, claim) => jsonFromService(`compilations/${id}?claim=${claim}`, { method: "DELETE" }),
  details: (id) => jsonFromService(`compilations/${id}/description`),
  passes: async (id) => (await jsonFromService(`compilations/${id}/passes`)).passes,
  hlo: (id, cluster, stage) =>
    callService(`compilations/${id}/hlo?${new URLSearchParams({ cluster, stage })}`),
  graphText: (id) => callService(`compilations/${id}/graph?format=text`),

  async blob(digest) {
    try {
      return await callService(`blobs/${digest}`);
    } catch (error) {
      if (error.code !== "NOT_FOUND") throw error;
      throw new Error("This has been evicted from the service's cache. Compile the file again.");
    }
  },
};
