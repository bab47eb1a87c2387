// A turn that failed, or that did and has been dealt with.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { withoutCode } from "../lib/messages.js";
import { cause, notice } from "../lib/parts.js";
import { ledTo, origin, whose } from "./context.js";

const RESUME = "try again";
const STANDINGS = {
  done: { tone: "good", text: "The turn has been answered.", final: true },
  cancelled: { tone: "good", text: "The turn has been given up.", final: true },
  waiting: { tone: "warn", text: "The turn went on, and a call in it waits for a decision.", final: true },
  failed: { tone: "warn", text: "A later message has taken the turn's place.", final: true },
  stopped: { tone: "warn", text: "The turn was stopped.", final: true },
};

export function failureEntry(session, turn) {
  const { agent, scope, id } = session;
  const open = turn.number === session.turns && session.status === "failed";
  const standing = open ? null : (STANDINGS[turn.status] ?? { tone: "plain", text: "The turn is running again." });

  const detail = () => [
    h("header", h("h2", `A turn of ${agent} failed`), origin(session)),
    turn.error && notice("bad", cause(turn.error)),
    ledTo(session, turn),
  ];

  function outcome({ heard }) {
    if (!open) return standing;
    if (!heard) return { tone: "warn", text: "The turn is still marked failed." };
    return { tone: "bad", text: `It failed again. ${withoutCode(turn.error ?? "no cause was stored")}`, final: true };
  }

  return {
    ref: { kind: "failed", agent, scope, id, turn: turn.number },
    title: session.title || id,
    heading: ["Failed turn", `Agent ${agent}`],
    detail,
    state: JSON.stringify([session.created, open, turn.error]),
    cursor: session.cursor,
    standing,
    choices: open ? [RESUME, "give up"] : [],
    subject: () => `turn ${turn.number} of ${agent} ${whose(session)}`,
    send: (choice, text, by, now) => (choice === RESUME ? api.resume : api.cancel)(session, now.cursor),
    outcome,
  };
}
