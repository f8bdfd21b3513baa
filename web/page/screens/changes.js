// What an agent changed, by turn and by file, with undo and merge.

import { ask, newCommand, sendMessage } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { familyOf } from "../lib/families.js";
import { changes, clock, count } from "../lib/format.js";
import { cluster } from "../lib/live.js";
import { Query } from "../lib/query.js";
import { actionButton, dialog, field, select } from "../parts/controls.js";
import { diffView } from "../parts/diff.js";

/**
 * @param {string} id
 * @returns {View}
 */
export function changesScreen(id) {
  const turn = Number(new URLSearchParams(location.search).get("turn")) || null;
  const turns = new Query(() => ask({ type: "turns", agent: id }, "turns"), 1000);
  const diff = new Query(() => ask({ type: "diff", agent: id, turn }, "diff"), 1000);
  const [list, heading, files] = [h("nav.turns", { "aria-label": "Turns" }), h("div"), diffView(id, comment)];

  /** @type {import("../parts/diff.js").Comment} */
  function comment(path, line, note, command) {
    const place = `${path}:${line.number}${line.kind === "removed" ? ", a line that you removed" : ""}`;
    const text = `About ${place}${turn ? ` (as of turn ${turn})` : ""}:\n> ${line.text.slice(0, 500)}\n\n${note}`;
    return sendMessage({ type: "send", command, agent: id, text, mode: "steer", all: false });
  }

  /**
   * @param {string} label
   * @param {() => Promise<unknown>} work
   * @param {string} [style]
   */
  function button(label, work, style) {
    const refresh = () => [turns, diff].map((query) => query.refresh());
    return actionButton(label, () => work().finally(refresh), style);
  }

  /** @param {TurnInfo} it */
  function turnLink(it) {
    const attributes = {
      key: it.turn,
      href: `/agents/${id}/changes?turn=${it.turn}`,
      "aria-current": it.turn === turn && "page",
    };
    const effect = it.undone ? "undone" : it.changes ? changes(it.changes) : clock(it.at);
    return h("a", attributes, h("span", `${it.turn}. ${it.prompt}`), h("small.muted", effect));
  }

  function update() {
    const agent = cluster.agents.get(id);
    if (!agent) return;
    const state = `${agent.updated} ${agent.status} ${agent.unmerged}`;
    const all = (!agent.parent && turns.at(state)?.turns) || [];
    const found = diff.at(agent.parent ? state : JSON.stringify([all, agent.unmerged]))?.diff;
    const whole = h("a", { href: `/agents/${id}/changes`, "aria-current": !turn && "page" }, h("span", "All turns"));
    patch(list, all.length > 0 && [whole, all.toReversed().map(turnLink)]);

    const target = all.findLast((it) => !it.undone && (!turn || it.turn === turn));
    const sum = (/** @type {"added" | "removed"} */ key) => found?.files.reduce((sum, file) => sum + file[key], 0) ?? 0;
    const stat = found && changes({ files: found.files.length, added: sum("added"), removed: sum("removed") });
    const buttons = [
      target && button(turn ? `Undo from turn ${turn}` : "Undo last turn", () => undo(id, target.turn)),
      all.at(-1)?.undone && button("Redo", () => redo(id)),
      !!agent.unmerged && [button("Branch", () => branch(agent)), button("Merge", () => merge(agent), ".primary")],
    ];
    const none = `No changes. Files that ${agent.name} edits appear here when its turn ends.`;
    const root = familyOf(id)[0].agent;
    const toRoot = agent.parent && h("a", { href: `/agents/${root.id}/changes` }, `See the changes of ${root.name}`);
    patch(
      heading,
      h(
        "header.heading",
        h("h2", turn ? `Turn ${turn}` : "All changes"),
        h("p.figures", stat),
        h("div.buttons", buttons),
      ),
      found?.truncated && h("p.warning", "The patch is cut at 4 MiB. Pick one turn to see less at once."),
      diff.error
        ? h("p.empty", diff.error, " ", toRoot)
        : !found?.files.length && h("p.empty", found ? none : "Loading…"),
    );
    if (found) files.show(found);
  }
  return { element: h("div.changes", list, h("div.diff", heading, files.element)), update };
}

/**
 * @param {string} agent
 * @param {number} to
 */
async function undo(agent, to) {
  const scopes = select("scope", [
    ["all", "Files and conversation"],
    ["files", "Files only"],
    ["conversation", "Conversation only"],
  ]);
  const effect = "Your own later edits stay. Ignored files, commits and effects outside the folder are not reversed.";
  const chosen = await dialog(
    `Go back to the start of turn ${to}?`,
    [field("Take back", scopes), h("p.muted", effect)],
    "Undo",
  );
  if (!chosen) return;
  const scope = /** @type {"all" | "files" | "conversation"} */ (chosen.scope);
  return (await ask({ type: "undo", command: newCommand(), agent, to, scope }, "commanded")).text;
}

/** @param {string} agent */
async function redo(agent) {
  return (await ask({ type: "redo", command: newCommand(), agent }, "commanded")).text;
}

/** @param {AgentInfo} agent */
async function merge(agent) {
  const conflicts = select("conflicts", [
    ["refuse", "Change nothing"],
    ["markers", "Write conflict markers"],
  ]);
  const effect = `${count(agent.unmerged ?? 0, "file")} will be merged into ${agent.began_in ?? "its parent's folder"}.`;
  const chosen = await dialog("Merge these changes?", [h("p", effect), field("On a conflict", conflicts)], "Merge");
  if (!chosen) return;
  const options = { conflicts: /** @type {"refuse" | "markers"} */ (chosen.conflicts) };
  const { folder, merged } = await ask({ type: "merge", agent: agent.id, options }, "merged");
  const done = `Merged ${count(merged.paths.length, "file")} into ${folder}.`;
  if (merged.conflicts.length) throw new Error(`${done} Resolve the conflicts in: ${merged.conflicts.join(", ")}`);
  return done;
}

/** @param {AgentInfo} agent */
async function branch(agent) {
  const name = h("input", { name: "name", required: true, value: `troupe/${agent.name}`, autocapitalize: "none" });
  const chosen = await dialog("Make a branch of these changes", field("Name", name), "Make branch");
  return chosen && (await ask({ type: "branch", agent: agent.id, name: chosen.name }, "commanded")).text;
}
