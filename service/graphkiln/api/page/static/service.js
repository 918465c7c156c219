// The service's REST API. Paths are relative, so a proxy may serve it under a prefix.
"use strict";

async function callService(path, options = {}) {
  for (;;) {
    const token = storedToken();
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const response = await fetch(`v1/${path}`, { ...options, headers }).catch((error) => {
      throw error.name === "AbortError" ? error : new Error("The service could not be reached.");
    });
    if (response.ok) return response;
    if (response.status !== 401) throw await refusal(response);
    await replaceToken(token);
  }
}

async function refusal(response) {
  // A proxy's error is no problem document.
  const { detail, code } = await response.json().catch(() => ({}));
  return Object.assign(new Error(detail ?? `The service answered ${response.status}.`), { code });
}

async function jsonFromService(path, options) {
  return (await callService(path, options)).json();
}

const service = {
  targets: async () => (await jsonFromService("targets")).targets,
  recent: async () => (await jsonFromService("compilations")).compilations,
  compile: (body, query, signal) =>
    jsonFromService(`compilations?${query}`, { method: "POST", body, signal }),
  compilation: (id, signal) => jsonFromService(`compilations/${id}`, { signal }),
  cancel: (id, claim) => jsonFromService(`compilations/${id}?claim=${claim}`, { method: "DELETE" }),
  details: (id) => jsonFromService(`compilations/${id}/description`),
  passes: async (id) => (await jsonFromService(`compilations/${id}/passes`)).passes,
  hlo: async (id, cluster, stage) =>
    (await callService(`compilations/${id}/hlo?${new URLSearchParams({ cluster, stage })}`)).blob(),
  graphText: async (id) => (await callService(`compilations/${id}/graph?format=text`)).blob(),

  async blob(digest) {
    try {
      return await (await callService(`blobs/${digest}`)).blob();
    } catch (error) {
      if (error.code !== "NOT_FOUND") throw error;
      throw new Error("This has been evicted from the service's cache. Compile the file again.");
    }
  },
};
