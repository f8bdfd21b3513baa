// The nodes, their load and their quorum.

import { ask } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { bytes, count } from "../lib/format.js";
import { cluster } from "../lib/live.js";
import { Query } from "../lib/query.js";
import { actionButton, dialog, gauge, status } from "../parts/controls.js";
import { move } from "../parts/move.js";

/** @returns {View} */
export function clusterScreen() {
  const element = h("div.page", h("p.empty", "Loading…"));
  const report = new Query(() => ask({ type: "status" }, "status"), 2000);

  function update() {
    const { nodes } = cluster;
    const voters = nodes.filter((node) => node.voter);
    const up = voters.filter((node) => node.status !== "down").length;
    const own = report.at(cluster.version)?.status;
    const warnings = own?.warnings ?? [];
    // The node also knows of voters that are up and cannot vote yet.
    const hasQuorum = up * 2 > voters.length && !own?.lacks_quorum;
    const quorum = `${hasQuorum ? "Quorum" : "No quorum"}: ${up} of ${count(voters.length, "voter")} up`;
    const figures = [
      h("span", count(nodes.length, "node")),
      voters.length > 0 && h(hasQuorum ? "span" : "span.error", quorum),
    ];
    patch(
      element,
      h("header.heading", h("h1", "Cluster"), h("p.figures", figures)),
      warnings.map((text) => h("p.warning", text)),
      h("div.nodes", nodes.map(card)),
      nodes.length === 1 && h("p.empty", "To add a machine, run ", h("code", "troupe node invite"), " on this one."),
    );
  }
  return { element, update };
}

/** @param {NodeInfo} node */
function card(node) {
  const facts = {
    Role: `${node.role ?? "server"}${node.voter ? ", voter" : ""}`,
    Version: node.version,
    Address: node.via ? `through ${node.via}` : node.address,
    "Free memory": node.free_memory && bytes(node.free_memory),
    Labels: Object.entries(node.labels)
      .map((pair) => pair.join("="))
      .join(", "),
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  const load = `${node.running} at work${node.cores ? `, ${count(node.cores, "core")}` : ""}`;
  const here = () => [...cluster.agents.values()].filter((agent) => agent.node === node.name);
  const canLeave = cluster.nodes.length > 1 && node.status !== "down";
  return h(
    "article.card",
    { key: node.name, "aria-label": node.name },
    h("header", h("h2", node.name, node.current && h("span.tag", "this node")), status(node.status)),
    node.status !== "down" && gauge("Load", load, node.running / (node.cores ?? 1)),
    h(
      "dl",
      known.map(([name, value]) => [h("dt", name), h("dd", `${value}`)]),
    ),
    h(
      "div.buttons",
      h("a", { href: `/?${new URLSearchParams({ filter: node.name })}` }, count(node.agents, "agent")),
      canLeave &&
        node.agents > 0 &&
        actionButton("Move an agent", () => move(here().sort((a, b) => b.updated - a.updated))),
      node.status === "draining"
        ? actionButton("Cancel drain", () => ask({ type: "drain", node: node.name, cancel: true }, "done"))
        : canLeave && actionButton("Drain", () => drain(node.name)),
    ),
  );
}

/** @param {string} node */
async function drain(node) {
  const effect = "It takes no new agents, and its own move to other nodes. Running cells have 30 minutes to finish.";
  if (!(await dialog(`Drain ${node}?`, h("p", effect), "Drain"))) return;
  const { remarks } = await ask({ type: "drain", node, cancel: false }, "done");
  return [`${node} is drained.`, ...remarks.slice(-5)].join("\n");
}
