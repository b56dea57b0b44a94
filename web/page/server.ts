// The server that the page came from.

import { type Answers, type Request, type Source, Unavailable } from "./api";

async function get(call: string, request: Request, signal?: AbortSignal): Promise<Response> {
  const parameters = new URLSearchParams();
  for (const [name, values] of Object.entries(request) as [string, Request[keyof Request]][]) {
    for (const value of [values].flat()) {
      if (value !== undefined && value !== false) parameters.append(name, String(value));
    }
  }
  const token = new URLSearchParams(location.search).get("token");
  const headers = token === null ? undefined : { Authorization: `Bearer ${token}` };
  const response = await fetch(`api/${call}?${parameters}`, { headers, signal }).catch(() => {
    throw new Unavailable("The server of this page has gone away. Start it again, or check the connection");
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  const message = isJson ? ((await response.json()) as { error: string }).error : await response.text();
  throw response.status === 503 ? new Unavailable(message) : new Error(message);
}

export const server: Source = {
  ask: async <Call extends keyof Answers>(call: Call, request: Request, signal?: AbortSignal) =>
    (await (await get(call, request, signal)).json()) as Answers[Call],
  download: async (request) => (await get("download", request)).blob(),
};
