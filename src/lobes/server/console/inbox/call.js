// A tool call that waits for approval or for its result, or that did.

import * as api from "../lib/api.js";
import { exact, h } from "../lib/dom.js";
import { clipped } from "../lib/format.js";
import { args } from "../lib/values.js";
import { findCall, verdict } from "../sessions/turn.js";
import { ledTo, origin, whose } from "./context.js";
import { argumentEditor } from "./edit.js";

const [VALUE_CHARS, RESULT_CHARS] = [60, 200];
const ANSWER = "give result";

export function callEntry(session, turn, id) {
  const waiting = turn.number === session.turns ? session.pending.find((one) => one.id === id) : undefined;
  const step = findCall(turn, id);
  const call = waiting ?? step;
  if (!call) return null;
  const { agent, scope } = session;
  const ref = { kind: "call", agent, scope, id: session.id, turn: turn.number, call: id };
  const caller = [agent, ...(call.source ?? [])].join(" › ");
  const state = JSON.stringify([session.created, call.name, call.args, Boolean(waiting)]);
  const editor = waiting && !call.external && argumentEditor(call.args, JSON.stringify([ref, state]));
  const ended = waiting ? null : ending(step, turn);
  const standing = ended && { ...ended, text: [verdict(step.decision), ended.text].filter(Boolean).join(". ") };

  const detail = () => [
    h(
      "header",
      h("h2", `${caller} ${waiting ? "wants" : "asked"} to call `, h("code", exact(call.name))),
      origin(session),
    ),
    editor
      ? editor.element
      : h("section", h("h3", "Arguments"), h("div.card", args(step?.decision?.args ?? call.args))),
    ledTo(session, turn),
  ];

  function subject(choice) {
    const pairs = Object.entries({ ...call.args, ...(choice === "approve" && editor.edited()) });
    const listed = pairs.map(([name, value]) => `${name}: ${clipped(JSON.stringify(value), VALUE_CHARS)}`);
    return `${call.name}(${listed.join(", ")}) ${whose(session)}`;
  }

  function send(choice, text, by, now) {
    const signed = { by, if_cursor: now.cursor };
    if (choice === ANSWER) return api.decide(session, { results: { [id]: text }, ...signed });
    if (choice === "deny") return api.decide(session, { deny: { [id]: text || null }, ...signed });
    return api.decide(session, { approve: { [id]: editor.edited() ?? null }, note: text || null, ...signed });
  }

  function outcome({ choice, by, note, heard }) {
    if (waiting?.external && choice === "approve")
      return { tone: "good", text: "It waits for its result.", final: true };
    if (waiting && !heard) return { tone: "warn", text: "It is not recorded so far, and the call still waits." };
    if (waiting) {
      const text = "The approval no longer holds, because the tool has changed. The call has not run, and waits again.";
      return { tone: "warn", text, final: true };
    }
    if (!step.decision && !ended.final) return { tone: "plain", text: "It no longer waits, and has not run yet." };
    const { approved, by: decider, reason } = step.decision ?? {};
    const same = heard || choice === ANSWER || (reason ?? "") === note;
    const ours = decider === by && approved === (choice !== "deny") && same;
    if (!ours) return { tone: "warn", text: `Your decision does not stand. ${standing.text}`, final: true };
    return { ...ended, text: `${{ approve: "Approved", deny: "Denied" }[choice] ?? "Answered"}. ${ended.text}` };
  }

  return {
    ref,
    title: call.name,
    heading: [waiting ? (call.external ? "Call to answer" : "Call to approve") : "Settled call", `Agent ${agent}`],
    detail,
    state,
    standing,
    choices: waiting ? [call.external ? ANSWER : "approve", "deny"] : [],
    noteLabel: call.external ? "The result, or why you deny" : "Note, or why you deny",
    needsNote: ANSWER,
    subject,
    cursor: session.cursor,
    send,
    sent: () => editor && editor.forget(),
    outcome,
  };
}

/** How a call that no longer waits has ended, or how far it is. */
function ending({ status, result, decision }, turn) {
  const own = decision?.args ? result?.replace(/^.*\n+/, "") : result; // Its first line tells the model of the change.
  const said = clipped(own ?? "", RESULT_CHARS);
  const unknown = "Whether it took effect is not known: check before it is repeated.";
  if (status === "done") return { tone: "good", text: `It ran: ${said}`, final: true };
  if (status === "denied") return { tone: "good", text: "It did not run.", final: true };
  if (status === "error") return { tone: "bad", text: `It failed: ${said}`, final: true };
  if (status === "unknown") return { tone: "warn", text: unknown, final: true };
  const halted = !["queued", "running", "waiting"].includes(turn.status);
  if (status === "started") return halted ? { tone: "warn", text: unknown } : { tone: "plain", text: "It is running." };
  if (halted) return { tone: "warn", text: `It has not run: its turn is marked ${turn.status}.` };
  const until = turn.status === "waiting" ? "It runs once the turn's other calls are decided." : "It has not run yet.";
  return { tone: "plain", text: until };
}
