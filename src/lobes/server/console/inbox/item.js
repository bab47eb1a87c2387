// An item that a panel escalated.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, cost, count, percent } from "../lib/format.js";
import { badge, facts, fields, notice } from "../lib/parts.js";

const TITLE_FIELDS = ["title", "subject", "name"];
const TITLE_LENGTH = 200;

export function itemEntry(decision) {
  const { panel, id, item, category, votes, positions } = decision;
  const heading = TITLE_FIELDS.find((name) => typeof item[name] === "string" && fitsTitle(item[name]));
  const title = heading ? item[heading] : `Item ${id}`;
  const rest = Object.fromEntries(Object.entries(item).filter(([name]) => !["id", "category", heading].includes(name)));

  function detail() {
    return [
      h("header", h("h2", { dir: "auto" }, title), facts(id, category, ago(decision.at), cost(decision.cost))),
      notice("accent", h("b", "Why you are asked: "), decision.why),
      Object.keys(rest).length > 0 && h("section", h("h3", "Item"), h("div.card", fields(rest))),
      h(
        "section",
        h("h3", "Reviewers"),
        h(
          "div.votes",
          votes.map((one) => vote(one, positions)),
        ),
      ),
    ];
  }

  return {
    key: JSON.stringify(["item", panel, id, decision.number]),
    icon: "panels",
    title,
    at: decision.at,
    about: [decision.audit && "Audit", category, split(votes)],
    heading: ["Escalated item", `Panel ${panel}`],
    detail,
    choices: positions,
    noteLabel: "Note (optional)",
    async settled() {
      const now = await api.item(panel, id);
      if (now.number !== decision.number) return "This item has been replaced.";
      return now.status === "resolved" && `Already settled: ${now.why}`;
    },
    send: (position, note, by) => api.rule(panel, id, { position, note, by, if_version: decision.version }),
    done: (position) => `Ruled “${position}” on ${title}`,
  };
}

function fitsTitle(text) {
  return text.trim() && text.length <= TITLE_LENGTH;
}

/** "2 approve, 1 reject" */
function split(votes) {
  const groups = Map.groupBy(votes, (review) => review.position ?? "abstained");
  return [...groups]
    .sort(([, a], [, b]) => b.length - a.length)
    .map(([position, group]) => `${group.length} ${position}`)
    .join(", ");
}

function vote(review, positions) {
  const { position, record } = review;
  const tone = ["accent", "warn"][positions.indexOf(position)];
  const stance = position === null ? badge(`no vote: ${review.abstained}`) : badge(position, tone);
  const figures = {
    Confidence: percent(review.confidence),
    "Matched rulings": record?.ruled ? `${count(record.agreed)} of ${count(record.ruled)}` : "no record",
  };
  return h(
    "article.vote.card",
    h("header", h("b", { title: review.model }, review.reviewer), stance),
    review.escalate && h("p", badge("Asked for a person", "bad")),
    h("p.prose", { dir: "auto" }, review.reasoning || h("span.muted", "No reason given.")),
    h(
      "dl",
      Object.entries(figures).map(([label, value]) => [h("dt", label), h("dd", value)]),
    ),
  );
}
