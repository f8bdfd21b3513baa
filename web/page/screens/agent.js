// The frame around one agent's screens.

import { ask, newCommand } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { cluster } from "../lib/live.js";
import { Query } from "../lib/query.js";
import { actionButton, dialog, stateOf, status } from "../parts/controls.js";
import { changesScreen } from "./changes.js";
import { conversationScreen } from "./conversation.js";
import { detailsScreen } from "./details.js";
import { returnHome } from "./home.js";
import { timelineScreen } from "./timeline.js";

const TABS = [
  { path: "", label: "Chat", open: conversationScreen },
  { path: "changes", label: "Changes", open: changesScreen },
  { path: "timeline", label: "Timeline", open: timelineScreen },
  { path: "details", label: "Details", open: detailsScreen },
];

/**
 * @param {string} id
 * @param {string} path Of the tab.
 * @returns {View}
 */
export function agentScreen(id, path) {
  const tab = TABS.find((tab) => tab.path === path) ?? TABS[0];
  const [header, content] = [h("header.agent-header"), tab.open(id)];
  const link = (/** @type {typeof tab} */ it) =>
    h("a", { href: `/agents/${id}${it.path && `/${it.path}`}`, "aria-current": it === tab && "page" }, it.label);
  const tabs = h("nav.tabs", { "aria-label": "Agent" }, TABS.map(link));
  // Asking for a shelved agent brings its family back into the stream.
  const search = new Query(() => ask({ type: "find", agent: id }, "agent"), 1000);

  function update() {
    const agent = cluster.agents.get(id);
    content.element.hidden = tabs.hidden = !agent;
    if (!agent) {
      if (cluster.shelved > 0) search.at(cluster.shelved);
      if (cluster.shelved > 0 && !search.error) return patch(header, h("p.empty", "Loading…"));
      patch(
        header,
        h("p.empty", "There is no such agent. It may have been deleted. ", h("a", { href: "/" }, "Go home")),
      );
      return;
    }
    const parent = cluster.agents.get(agent.parent ?? "");
    patch(
      header,
      h("a.back", { href: "/", "aria-label": "Home", onclick: returnHome }, "‹"),
      parent && h("a.parent", { href: `/agents/${parent.id}` }, parent.name),
      h("h1", agent.name),
      status(stateOf(agent)),
      h("span.activity.muted", `on ${agent.node}`, agent.activity && ` · ${agent.activity}`),
      agent.status !== "stopped" && actionButton("Stop", () => stop(agent)),
    );
    content.update();
  }
  return { element: h("div.agent", header, tabs, content.element), update };
}

/** @param {AgentInfo} agent */
async function stop(agent) {
  const effect = "This stops its descendants, jobs and timers too. A message to it starts it again.";
  if (!(await dialog(`Stop ${agent.name}?`, h("p", effect), "Stop"))) return;
  const command = newCommand();
  const { pending } = await ask(
    { type: "control", command, agent: agent.id, control: { action: "stop" } },
    "controlled",
  );
  return pending.length > 0 && `These stop when their nodes return: ${pending.join(", ")}`;
}
