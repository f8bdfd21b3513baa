// Writing to an agent, and slash commands.

import { ask, newCommand, sendMessage, session } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { draftNamed } from "../lib/draft.js";
import { cluster } from "../lib/live.js";
import { Query } from "../lib/query.js";
import { go } from "../lib/router.js";
import { action, actionButton, select } from "./controls.js";

/** A first word such as `/etc/hosts` or `/a.txt` is a path. */
const COMMAND = /^\/(skill:|[^\s/.]+(\s|$))/;

/**
 * @param {string} agent
 * @returns {View & { restore(text: string): void }}
 */
export function composer(agent) {
  const draft = draftNamed(`message ${agent}`);
  const prompt = "Message, or / for commands";
  const input = /** @type {HTMLTextAreaElement} */ (
    h("textarea", { rows: 1, placeholder: prompt, "aria-label": "Message", value: draft.text })
  );
  const modes = /** @type {HTMLSelectElement} */ (
    select("mode", [
      ["steer", "Steer"],
      ["follow_up", "Follow up"],
      ["broadcast", "Broadcast"],
    ])
  );
  modes.ariaLabel = "Delivery";
  modes.title = "Steer: after its current step. Follow up: after its turn. Broadcast: to its descendants too.";
  const [hints, result, interrupt] = [h("div.hints"), h("div.result", { role: "status" }), h("span.interrupt")];
  const buttons = h("div.buttons", modes, interrupt, h("button.primary", "Send"));
  const element = /** @type {HTMLFormElement} */ (
    h("form.composer.acts", { onsubmit: action(submit) }, result, hints, h("div.box", input, buttons))
  );

  const own = new Query(() => ask({ type: "user_commands", agent }, "user_commands"), 1000);
  draft.onchange = () => {
    const { text } = draft;
    if (input.value !== text) input.value = text;
    showHints();
  };

  function showHints() {
    const { text } = draft;
    const found = (/^\/\S*$/.test(text) && own.at(text)?.commands) || [];
    const all = [...session.commands, ...found.map((it) => ({ ...it, usage: `/${it.name} ${it.arguments}` }))];
    const matches = all.filter(
      ({ name }) => text && `/${name}`.startsWith(text) && !(name.endsWith(":") && text.endsWith(":")),
    );
    patch(hints, matches.map(hint));
  }

  /** @param {Session["commands"][number]} command */
  function hint({ name, usage, summary }) {
    const onclick = () => {
      draft.text = `/${name}${name.endsWith(":") ? "" : " "}`;
      input.focus();
    };
    return h("button.plain", { type: "button", key: name, onclick }, h("code", usage), h("span.muted", summary));
  }

  /** @param {Child} content */
  function show(content) {
    const dismiss = h("button.plain", { type: "button", "aria-label": "Dismiss", onclick: () => show(null) }, "✕");
    patch(result, content && [h("pre", content), dismiss]);
  }

  async function submit() {
    const text = draft.text.trim();
    if (!text) return;
    show(null);
    await draft.send((command) => (COMMAND.test(text) ? run(command, text) : send(command, text)));
  }

  /** @returns {"follow_up" | "steer"} */
  function chosenMode() {
    return modes.value === "follow_up" ? "follow_up" : "steer";
  }

  /** @type {(command: string, text: string) => Promise<void>} */
  async function send(command, text) {
    const all = modes.value === "broadcast";
    const mode = chosenMode();
    const report = await sendMessage({ type: "send", command, agent, text, mode, all });
    const receiver = cluster.agents.get(agent);
    if (all) show(report);
    // Its conversation cannot show the message yet.
    else if (receiver?.status === "unreachable") show(`It will get this when ${receiver.node} is back:\n${text}`);
    modes.value = mode;
  }

  /** @type {(command: string, line: string) => Promise<void>} */
  async function run(command, line) {
    const sending = { mode: chosenMode(), images: [] };
    const { text, action, remarks } = await ask({ type: "command", command, agent, line, sending }, "commanded");
    show((action && element.isConnected && perform(action, agent, line)) || [...remarks, text].join("\n"));
  }

  input.oninput = () => {
    draft.text = input.value;
  };
  input.onkeydown = (event) => {
    // A touch keyboard has no Shift+Enter, so there Enter makes a new line.
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && !matchMedia("(pointer: coarse)").matches) {
      event.preventDefault();
      element.requestSubmit();
    } else if (event.key === "Tab" && !event.shiftKey && hints.firstElementChild instanceof HTMLElement) {
      event.preventDefault();
      hints.firstElementChild.click();
    }
  };

  function update() {
    showHints();
    const control = /** @type {const} */ ({ action: "interrupt" });
    const work = () => ask({ type: "control", command: newCommand(), agent, control }, "controlled");
    patch(interrupt, cluster.agents.get(agent)?.status === "running" && actionButton("Interrupt", work));
  }

  /** @param {string} text */
  function restore(text) {
    draft.text = [text, draft.text].filter(Boolean).join("\n");
  }
  return { element, update, restore };
}

/**
 * Does a command's part in the client, and returns what to show for it.
 * @param {ClientAction} action
 * @param {string} agent
 * @param {string} line
 * @returns {Child}
 */
function perform(action, agent, line) {
  const turn = /--turn[\s=]+(\d+)/.exec(line);
  switch (action.type) {
    case "switch":
      return void go(`/agents/${action.agent.id}`);
    case "show_diff":
    case "pick_turn":
      return void go(`/agents/${agent}/changes${turn ? `?turn=${turn[1]}` : ""}`);
    case "quit":
      return void go("/");
    case "pick":
      return action.agents.map((it) => [h("a", { key: it.id, href: `/agents/${it.id}` }, it.name), "\n"]);
    case "export":
      return `In a terminal, run: troupe command ${action.agent} /export`;
    case "login":
      return "Keys never pass through the dashboard. In a terminal, run: troupe login";
    default:
      return "This command needs the terminal.";
  }
}
