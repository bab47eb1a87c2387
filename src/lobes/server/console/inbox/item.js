// An item that a panel has decided or escalated. One that is settled can be ruled on again.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, cost, count, percent, sentence } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { badge, cause, facts, notice } from "../lib/parts.js";
import { fields, sources } from "../lib/values.js";

const BLIND =
  "It was drawn at random for an audit. So that you judge it alone, the votes are shown once you have ruled.";
const LEARNT = "This is a past ruling that the panel learnt from. The reviewers voted without seeing it.";

export const titleOf = ({ title, id }) => title ?? `Item ${id}`;

export function itemEntry(decision) {
  const { panel, id, item, category, votes, positions, rulings, status } = decision;
  const [title, waits] = [titleOf(decision), status === "escalated"];
  const shown = ([name, value]) => !["id", "category"].includes(name) && (value === null || value !== decision.title);
  const rest = Object.fromEntries(Object.entries(item).filter(shown));
  const last = rulings.at(-1);
  const settled = last ? ruled(last) : `The panel decided “${decision.position}” by itself`;
  const section = (heading, content) => h("section", h("h3", heading), content);

  function detail() {
    const label = waits ? "Why you are asked: " : "The panel: ";
    const cards = (heading, later) => {
      const cast = votes.filter((one) => one.later === later).map((one) => vote(one, decision));
      return cast.length > 0 && section(heading, h("div.votes", cast));
    };
    return [
      h("header", h("h2", { dir: "auto" }, title), facts(id, category, ago(decision.at), cost(decision.cost))),
      notice("accent", decision.learnt ? LEARNT : [h("b", label), waits && decision.audit ? BLIND : why(decision)]),
      Object.keys(rest).length > 0 && section("Item", h("div.card", fields(rest))),
      last && section("Rulings", h("ol.rulings.card", rulings.map(ruling))),
      cards("Reviewers", false),
      cards("Votes after the ruling, by new or changed reviewers", true),
    ];
  }

  function outcome({ choice, by, state, heard }) {
    if (state === decision.version && !heard) return { tone: "warn", text: "It is not recorded so far." };
    const [number, before] = state.split(".").map(Number);
    const next = number === decision.number ? (rulings[before] ?? last) : null;
    if (next?.position !== choice || next.by !== by) {
      return {
        tone: "warn",
        text: `Your ruling was not recorded. ${waits ? "The item has changed" : settled}.`,
        final: true,
      };
    }
    const audited = decision.audit ? ` The panel would have decided “${decision.verdict.position}”.` : "";
    return { tone: "good", text: `Ruled “${choice}”.${audited}`, final: true };
  }

  return {
    ref: { kind: "item", panel, id },
    title,
    heading: [waits ? (decision.audit ? "Audit" : "Escalated item") : "Settled item", `Panel ${panel}`],
    detail,
    state: decision.version,
    standing: waits ? null : { tone: "plain", text: `${settled}.`, final: true },
    choices: positions,
    noteLabel: "Note (optional)",
    subject: () => (decision.title ? `${title} (${id})` : title),
    send: (position, note, by) => api.rule(panel, id, { position, note, by, if_version: decision.version }),
    outcome,
  };
}

const ruled = ({ by, position }) => `${by ?? "A person"} ruled “${position}”`;

function ruling(one) {
  return h(
    "li",
    h("p.line", h("span", icon("person"), ruled(one)), facts(ago(one.at))),
    one.note && h("p.prose", one.note),
  );
}

/** What the panel made of the votes. An objection begins with its reviewer's id. */
function why({ verdict, votes, audit }) {
  const objector = votes.find(({ reviewer }) => verdict.why.startsWith(`${reviewer} `));
  const text = objector ? objector.name + verdict.why.slice(objector.reviewer.length) : verdict.why;
  return audit ? `Drawn at random for an audit. ${sentence(text)}` : text;
}

/** "2 approve, 1 reject" */
export function tally(split) {
  return split.map(([position, votes]) => `${votes} ${position ?? "abstained"}`).join(", ");
}

function vote(review, { positions, verdict }) {
  const { position, record } = review;
  const name = h("b", { title: review.model }, review.name);
  if (review.abstained === "not_asked") {
    return h("article.vote.card", h("header", name, badge("not asked")), h("p.muted", "Its vote was not needed."));
  }
  const tone = ["accent", "warn"][positions.indexOf(position)];
  const stance = position === null ? badge(`no vote: ${review.abstained}`) : badge(position, tone);
  const reasoning = review.abstained === "failed" ? cause(review.reasoning) : review.reasoning;
  const figures = {
    Confidence: percent(review.confidence),
    "Matched rulings": record?.ruled ? `${count(record.agreed)} of ${count(record.ruled)}` : "no record",
  };
  return h(
    "article.vote.card",
    h("header", name, stance),
    !review.later && verdict.unasked.includes(review.reviewer) && h("p", badge("Asked afterwards, as a check")),
    review.escalate && h("p", badge("Asked for a person", "bad")),
    h("div.prose", { dir: "auto" }, reasoning || h("span.muted", "No reason given.")),
    sources(review.citations),
    h(
      "dl",
      Object.entries(figures).map(([label, value]) => [h("dt", label), h("dd", value)]),
    ),
  );
}
