// The page's one stream of events, and the copy of the cluster that it keeps up to date.

import { deviceKey, get, Refused } from "./api.js";

/** The server pings every 5 s. */
const SILENCE_MILLIS = 15_000;
const RECONNECT_MILLIS = 1000;
const UPDATE_MILLIS = 100;
const CLOCK_MILLIS = 5000;

export const cluster = {
  /** @type {Map<string, AgentInfo>} */
  agents: new Map(),
  /** How many more there are, in the families that have slept longest. */
  shelved: 0,
  /** @type {NodeInfo[]} */
  nodes: [],
  loaded: false,
  /** Why this copy may be out of date. */
  problem: "",
  /** Counts the updates, so that what is derived from them can tell when it is stale. */
  version: 0,
};

/** @type {{ agent: string, hear: (news: News) => void } | null} */
let followed = null;
/** @type {EventSource | undefined} */
let source;
let cursor = "";
let connectTimer = 0;
let isUpdateDue = false;
let update = () => {};

/** @param {() => void} listener */
export function onChange(listener) {
  update = listener;
  setInterval(changed, CLOCK_MILLIS);
  // A browser allows six connections to a host, so tabs in the background give theirs up.
  document.addEventListener("visibilitychange", () => connectIn(0));
  addEventListener("online", () => connectIn(0));
  connectIn(0);
}

/** Asks for the screen to be updated. */
export function changed() {
  if (isUpdateDue) return;
  isUpdateDue = true;
  setTimeout(() => {
    isUpdateDue = false;
    update();
  }, UPDATE_MILLIS);
}

/** @param {typeof followed} wanted The agent whose transcript the stream should carry. */
export function follow(wanted) {
  if (!wanted && !followed) return;
  followed = wanted;
  cursor = cursor.split(":")[0];
  source?.close();
  connectIn(0);
}

/** @param {number} millis */
function connectIn(millis) {
  clearTimeout(connectTimer);
  connectTimer = setTimeout(connect, millis);
}

function connect() {
  source?.close();
  if (document.hidden) return;
  source = new EventSource(
    `/api/events?${new URLSearchParams({ key: deviceKey(), cursor, ...(followed && { agent: followed.agent }) })}`,
  );
  const listeners = { cluster: apply, transcript: followed?.hear, ping: undefined };
  for (const [name, listener] of Object.entries(listeners)) {
    source.addEventListener(name, (event) => {
      cursor = event.lastEventId || cursor;
      expectEvent();
      listener?.(JSON.parse(event.data));
    });
  }
  source.onerror = disconnected;
  expectEvent();
}

function expectEvent() {
  clearTimeout(connectTimer);
  connectTimer = setTimeout(disconnected, SILENCE_MILLIS);
}

function disconnected() {
  source?.close();
  cluster.problem = "Disconnected. Check your network, and that “troupe web” runs. Trying again…";
  changed();
  connectIn(RECONNECT_MILLIS);
  // An EventSource does not say why it failed, and this device may have been revoked.
  get("/session").catch((error) => error instanceof Refused && error.status === 401 && location.reload());
}

/** @param {Required<import("../../protocol").ClusterChange> & { fault: string | null }} change */
function apply(change) {
  if (change.first) cluster.agents.clear();
  for (const agent of change.agents) cluster.agents.set(agent.id, agent);
  for (const id of change.deleted) cluster.agents.delete(id);
  cluster.shelved = change.shelved;
  cluster.nodes = change.nodes;
  cluster.problem = change.fault ? "Disconnected from the node. If it stays down, run “troupe restart”." : "";
  cluster.version += 1;
  if (cluster.loaded || change.fault) return changed();
  cluster.loaded = true;
  update();
}
