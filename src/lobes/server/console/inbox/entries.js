// An entry is a call, a failed turn or an item, as it stands now. A reference names one, and fits in the address.
//
// An entry has:
//   ref, title, heading, detail()   what it is, and how it is shown
//   state                           differs whenever a decision on it would be about something else
//   standing                        what became of it, as `{tone, text, final}`, or null while it waits
//   choices, noteLabel, subject()   what can be decided, and the words that name it
//   send(choice, note, by, now)     records a decision, given the entry as it has just been read again
//   outcome(receipt)                what became of a decision that was sent, in the form of `standing`

import * as api from "../lib/api.js";
import { href } from "../lib/page.js";
import { callEntry } from "./call.js";
import { failureEntry } from "./failure.js";
import { goneEntry } from "./gone.js";
import { itemEntry } from "./item.js";

/** `{kind: "item", panel, id}`, `{kind: "failed", agent, scope, id, turn}` or `{kind: "call", ..., turn, call}`. */
export function address(ref, view = "inbox", filters = {}) {
  if (ref.kind === "item") return href(view, filters, [ref.kind, ref.panel, ref.id]);
  return href(view, { ...filters, turn: ref.turn, call: ref.call }, [ref.kind, ref.agent, ref.scope, ref.id]);
}

export function refOf({ path: [kind, ...names], params }) {
  const [owner, id] = [names[0] ?? "-", names.at(-1) ?? "-"]; // Only a scope can be absent.
  if (kind === "item" && names.length === 2) return { kind, panel: owner, id };
  if (!["call", "failed"].includes(kind) || names.length !== 3) return null;
  return { kind, agent: owner, scope: names[1], id, turn: Number(params.turn) || null, call: params.call };
}

export async function readEntry(ref) {
  try {
    if (ref.kind === "item") return itemEntry(await api.item(ref.panel, ref.id));
    return inSession(await api.session(ref), ref);
  } catch (error) {
    if (error.status === 404) return goneEntry(ref, "It has been erased, or this server does not have it.");
    throw error;
  }
}

/** A notification names only the session, and means whatever in it needs a person. */
function inSession(session, ref) {
  const turn = session.history[(ref.turn ?? session.turns) - 1];
  const call = ref.call ?? (ref.kind === "call" ? session.pending[0]?.id : undefined);
  const failed = ref.kind === "failed" || turn?.status === "failed";
  const entry = turn && (call ? callEntry(session, turn, call) : failed && failureEntry(session, turn));
  return entry || goneEntry(ref, "Nothing in this session waits under this address.", session);
}
