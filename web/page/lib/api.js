// Requests to the dashboard's server, and through it to the node.

const RETRY_MILLIS = 500;
/** An action that is older than this may no longer be what its user wants. */
const PATIENCE_MILLIS = 60_000;
/** Ours while the node restarts, and a proxy's while the dashboard does. */
const PASSING_STATUSES = [502, 503, 504];

/** @type {Session & { clockOffset: number }} */
export const session = { device: { read_only: true }, folder: "", commands: [], now: 0, clockOffset: 0 };

/** The server's time, since a phone's clock may differ. */
export function now() {
  return Date.now() + session.clockOffset;
}

/** @returns {string} What every request needs beside the cookie. */
export function deviceKey() {
  return localStorage.deviceKey ?? "";
}

export class Refused extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
export async function get(path, options) {
  const headers = { "content-type": "application/json", "troupe-key": deviceKey() };
  const response = await fetch(`/api${path}`, { headers, ...options });
  if (response.ok) return response.json();
  const text = await response.text();
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Refused(response.status, isJson ? JSON.parse(text).message : `Error ${response.status}: ${text}`);
}

/**
 * @param {string} path
 * @param {object} body
 */
export function post(path, body) {
  return get(path, { method: "POST", body: JSON.stringify(body) });
}

/** The node acts once on each of these ids, however often a request is sent. */
export function newCommand() {
  return crypto.getRandomValues(new BigUint64Array(1))[0].toString(16).padStart(16, "0");
}

/**
 * Asks the node, and again through a restart or a lost connection.
 * @template {Reply["type"]} T
 * @param {NodeRequest} request
 * @param {T} expected
 * @returns {Promise<Extract<Reply, { type: T }> & { remarks: string[], output: string }>}
 */
export async function ask(request, expected) {
  const deadline = Date.now() + PATIENCE_MILLIS;
  for (let isRetry = false; Date.now() < deadline; isRetry = true) {
    try {
      const { reply, ...streamed } = await post("/request", request);
      if (reply.type === expected) return { ...reply, ...streamed };
      throw new Refused(500, "The node sent an unexpected reply. Reload this page.");
    } catch (error) {
      if (error instanceof Refused && !PASSING_STATUSES.includes(error.status)) {
        // These have no command id, so the node refuses what it has done already.
        const mayBeDone = isRetry && ["merge", "branch"].includes(request.type);
        if (mayBeDone)
          error.message = `The connection broke, and the first try may have worked. The second: ${error.message}`;
        throw error;
      }
    }
    await new Promise((resume) => setTimeout(resume, RETRY_MILLIS));
  }
  throw new Error("The node has not answered for a minute. Try again once this page is connected.");
}

/**
 * Returns a line for each receiver. It throws those if the message has reached none.
 * @param {Extract<Parameters<typeof ask>[0], { type: "send" }>} request
 */
export async function sendMessage(request) {
  const { receipts } = await ask(request, "receipts");
  const report = receipts.map((it) => `${it.receiver}: ${it.error ?? it.deliveryStatus}`).join("\n");
  if (receipts.every((it) => it.deliveryStatus === "failed")) throw new Error(report);
  return report;
}
