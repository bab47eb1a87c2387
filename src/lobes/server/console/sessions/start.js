// The form that begins a session.

import { fill, h } from "../lib/dom.js";
import { keep, kept } from "../lib/kept.js";
import { select } from "../lib/parts.js";
import { composer, randomId } from "./composer.js";

export function startForm(agents, onstarted) {
  const { id = `console-${randomId()}`, ...draft } = kept("start") ?? {};
  const agent = select(
    "Agent",
    agents.map(({ name, model }) => [name, `${name} (${model})`]),
    draft.agent,
    changed,
  );
  const scope = h("input", { autocomplete: "off", autocapitalize: "off", value: draft.scope, oninput: changed });
  const help = h("small");
  explain();

  function changed() {
    keep("start", { id, agent: agent.value, scope: scope.value });
    explain();
  }

  function session() {
    if (agents[agent.selectedIndex].memory && !scope.value.trim()) throw new Error("Fill in the scope first.");
    changed();
    return { agent: agent.value, scope: scope.value.trim() || null, id };
  }

  function started(which) {
    keep("start", null);
    onstarted(which);
  }

  function explain() {
    const { memory } = agents[agent.selectedIndex];
    fill(
      help,
      memory ? "Required: this agent keeps a memory for each scope." : "Optional: the customer whose session it is.",
    );
  }

  return h(
    "div.start.stack",
    h(
      "div",
      h("h2", "Start a session"),
      h("p.muted", "Talk to an agent as your application would. Its tools really run."),
    ),
    h("label.field", "Agent", agent),
    h("label.field", "Scope", scope, help),
    composer("start", session, started).element,
  );
}
