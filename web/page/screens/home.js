// What waits for the user, and then every family.

import { ask, now } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { families, usages } from "../lib/families.js";
import { ago, clock, count, duration, spent } from "../lib/format.js";
import { cluster } from "../lib/live.js";
import { Query } from "../lib/query.js";
import { go } from "../lib/router.js";
import { stateOf, status } from "../parts/controls.js";
import { inbox } from "../parts/inbox.js";

/** @import { Member } from "../lib/families.js" */

/** Rows are added this many at a time, as the end of the list comes into view. */
const ROWS = 60;
const MAX_INDENT = 6;
const SHELVED = "The families that have slept longest are left out. “troupe list --all” shows them.";

/** @type {{ address: string, shown: number, opened: string } | undefined} Where the user last left the list. */
let place;

/** @param {Event} event On a link that leads back to that place. */
export function returnHome(event) {
  event.preventDefault();
  go(place?.address ?? "/", place);
}

/** @returns {View} */
export function homeScreen() {
  const midnight = () => new Date(now()).setHours(0, 0, 0, 0);
  const spending = new Query(() => ask({ type: "spending", since: midnight() }, "spending"), 3000);
  const waiting = inbox(null, () => [...cluster.agents.values()]);
  const value = new URLSearchParams(location.search).get("filter") ?? "";
  const prompt = "Filter by name, status, node or folder";
  const filter = /** @type {HTMLInputElement} */ (
    h("input.filter", { type: "search", placeholder: prompt, "aria-label": "Filter", value })
  );
  const [figures, list] = [h("p.figures"), h("div.families", h("p.empty", "Loading…"))];
  const more = h("button.more", { onclick: showMore, hidden: true }, "Show more");
  let { shown = ROWS, opened = "" } = /** @type {typeof place} */ (history.state) ?? {};

  list.onclick = ({ target }) => {
    const row = target instanceof Element && target.closest(".row");
    if (!row) return;
    place = { address: `/${location.search}`, shown, opened: row.getAttribute("key") ?? "" };
    history.replaceState(place, "");
  };
  filter.oninput = () => {
    history.replaceState(null, "", filter.value ? `/?${new URLSearchParams({ filter: filter.value })}` : "/");
    shown = ROWS;
    update();
  };
  new IntersectionObserver(([{ isIntersecting }]) => isIntersecting && showMore()).observe(more);

  function showMore() {
    shown += ROWS;
    update();
  }

  function update() {
    waiting.update();
    const today = spending.at(`${cluster.version} ${midnight()}`);
    const running = [...cluster.agents.values()].filter((agent) => agent.status === "running").length;
    patch(
      figures,
      h("span", count(cluster.agents.size, "agent")),
      cluster.shelved > 0 && h("span", { title: SHELVED }, `${cluster.shelved} more shelved`),
      h("span", `${running} running`),
      h("span", { title: spending.error || today?.remarks.join("\n") }, `${today ? spent([today.usage]) : "…"} today`),
    );
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const cards = [];
    let room = shown;
    for (const family of families()) {
      const members = matching(family, words);
      if (members.length && room > 0) {
        const rows = members.slice(0, room).map((member) => row(member, family));
        cards.push(h("div.family", { key: family[0].agent.id }, rows));
      }
      room -= members.length;
    }
    more.hidden = room >= 0;
    const start = [
      "No agents yet. To start one, ",
      h("span.acts", h("a", { href: "/new" }, "give a task"), " or "),
      "run ",
      h("code", "troupe"),
      ".",
    ];
    patch(list, cards.length ? cards : h("p.empty", words.length ? "No agent matches. Try fewer words." : start));
    if (opened) /** @type {HTMLElement | null} */ (list.querySelector(`.row[key="${opened}"]`))?.focus();
    opened = "";
  }

  const heading = h("header.heading", h("h1", "Agents"), figures, filter);
  return { element: h("div.page", waiting.element, heading, list, more), update };
}

/**
 * The members that have every word, with their ancestors.
 * @param {Member[]} family
 * @param {string[]} words
 */
function matching(family, words) {
  if (!words.length) return family;
  let neededAbove = 0;
  const isKept = (/** @type {Member} */ { agent, depth }) => {
    const text = [agent.name, stateOf(agent), agent.node, agent.activity, agent.cwd, agent.model]
      .join(" ")
      .toLowerCase();
    if (depth >= neededAbove && !words.every((word) => text.includes(word))) return false;
    neededAbove = depth;
    return true;
  };
  return family.toReversed().filter(isKept).reverse();
}

/**
 * @param {Member} member
 * @param {Member[]} family
 */
function row({ agent, depth }, family) {
  const payers = depth ? [agent] : family.map((member) => member.agent);
  const activity = agent.hindrance || agent.activity;
  return h(
    "a.row",
    { key: agent.id, href: `/agents/${agent.id}`, "data-depth": Math.min(depth, MAX_INDENT) },
    h("span.name", agent.name),
    status(stateOf(agent)),
    h("span.activity", { title: activity }, !!agent.unmerged && h("span.tag", `${agent.unmerged} to merge`), activity),
    h("span.node", agent.node),
    h(
      "time",
      { title: `Started ${clock(agent.created)}` },
      agent.settled ? ago(agent.updated) : duration(now() - agent.created),
    ),
    h("span.cost", { title: payers.length > 1 && "The whole family" }, spent(usages(payers))),
  );
}
