// A turn: the message, what the agent did about it, and what that cost.

import { exact, h } from "../lib/dom.js";
import { ago, compact, cost, percent, promptTokens } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { args, badge, facts } from "../lib/parts.js";

const STATES = {
  queued: ["Queued", "accent"],
  running: ["Running", "accent"],
  started: ["Running", "accent"],
  waiting: ["Needs approval", "warn"],
  interrupted: ["Interrupted", "warn"],
  unknown: ["Outcome unknown", "warn"],
  failed: ["Failed", "bad"],
  error: ["Failed", "bad"],
  denied: ["Denied", "bad"],
  approved: ["Approved", "good"],
  done: ["Done", "good"],
  requested: ["Requested"],
  server: ["Server tool"],
  stopped: ["Stopped"],
  cancelled: ["Cancelled"],
};

/** The status of a session or of a call. */
export const status = (name) => badge(...(STATES[name] ?? [name]));
export const said = (text) => h("p.said.prose", { dir: "auto" }, text);

export function asked({ prompt, attachments }) {
  return h(
    "div.asked",
    h("p.prose", { dir: "auto" }, prompt),
    attachments.length > 0 && facts("Attached", ...attachments),
  );
}

export function turn({ steps, answer, ...rest }) {
  return h(
    "li.turn",
    asked(rest),
    h("div.steps", steps.map(step), answer !== null && said(answer)),
    rest.cost && billed(rest),
  );
}

export function call({ name, args: given, status: state, decision, result }) {
  const verdict = decision && `${decision.approved ? "Approved" : "Denied"}${decision.by ? ` by ${decision.by}` : ""}`;
  return h(
    "details.call.card",
    { open: state === "waiting" },
    h("summary", icon("tool"), h("code.clip", exact(name)), h("span.muted.clip", verdict), status(state)),
    args(given),
    decision?.reason && h("p.prose", h("span.muted", "Reason: "), decision.reason),
    result != null && h("pre", { tabindex: 0, role: "group", "aria-label": "Result" }, result),
  );
}

export function step(data) {
  if (data.type === "text") return said(data.text);
  return data.type === "compaction" ? facts("The history so far was summarised to make room.") : call(data);
}

function billed({ usage, cost: spent, at }) {
  const prompt = promptTokens(usage);
  return facts(
    cost(spent),
    `${compact(prompt)} tokens in, ${compact(usage.output_tokens)} out`,
    usage.cache_read_tokens > 0 && `${percent(usage.cache_read_tokens / prompt)} cached`,
    at && ago(at),
  );
}
