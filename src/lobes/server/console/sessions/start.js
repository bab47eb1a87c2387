// The form that begins a session.

import { fill, h } from "../lib/dom.js";
import { select } from "../lib/parts.js";
import { composer, randomId } from "./composer.js";

export function startForm(agents, onstarted) {
  const id = `console-${randomId()}`;
  const agent = select(
    "Agent",
    agents.map(({ name, model }) => [name, `${name} (${model})`]),
    null,
    explain,
  );
  const scope = h("input", { autocomplete: "off", autocapitalize: "off", placeholder: "customer-9" });
  const help = h("small");
  const session = () => ({ agent: agent.value, scope: scope.value.trim() || null, id });
  explain();

  function explain() {
    const { memory } = agents[agent.selectedIndex];
    fill(help, memory ? "Required: this agent keeps a memory for each scope." : "Optional: the tenant that owns it.");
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
    composer(session, onstarted).element,
  );
}
