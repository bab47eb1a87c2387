// What became of each decision, as the server's record has it. A decision is followed until it has an ending, so a lost
// answer, a voided approval or a call that fails is reported as what it was.

import { exact, h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { keep, kept } from "../lib/kept.js";
import { poll } from "../lib/page.js";
import { notice, refill } from "../lib/parts.js";
import { address, readEntry } from "./entries.js";

const CHECK_MS = 500;
const SLOWEST = 16; // In checks.
const SENDING = { tone: "plain", text: "Sending…" };
const UNSURE = { tone: "warn", text: "No answer came, so it is not known whether this was recorded. Still checking." };

const all = () => kept("receipts") ?? [];
const sending = new Set();

function save(receipts) {
  keep("receipts", receipts.length && receipts);
  dispatchEvent(new Event("receipts"));
}

const update = (id, changes) => save(all().map((one) => (one.id === id ? { ...one, ...changes } : one)));
const remove = (id) => save(all().filter((one) => one.id !== id));

/**
 * Sends a decision, once `unchanged()` has given the entry as it is now. Resolves to whether the decision is known to
 * have arrived. If it surely was not recorded, this throws, and the error's `dismiss()` takes the receipt away.
 */
export async function sendDecision(entry, unchanged, choice, note, by) {
  const [id, link, token] = [Math.random(), address(entry.ref), kept("token")];
  const about = `${sentence(choice)}: ${entry.subject(choice)}`;
  const receipt = { id, link, ref: entry.ref, state: entry.state, about, choice, note, by, heard: false, ...SENDING };
  save([...all().filter((one) => one.tone !== "good"), receipt]); // Any other stays until it is dismissed.
  sending.add(id);
  let now;
  try {
    now = await unchanged();
    if (kept("token") !== token) return false; // The next person has signed in.
    await entry.send(choice, note, by, now);
    save(all().filter((one) => one.link !== link || one.id === id));
    update(id, { heard: (receipt.heard = true), text: "Recorded." });
  } catch (error) {
    if (!now || error.refused) {
      const why = now
        ? await unchanged().then(
            () => error,
            (later) => (later.changed ? later : error),
          )
        : error;
      update(id, { tone: "bad", text: `It was not recorded. ${why.message}`, final: true });
      throw Object.assign(why, { dismiss: () => remove(id) });
    }
    update(id, UNSURE);
  } finally {
    sending.delete(id);
  }
  const checked = check(receipt).catch(() => entry);
  return receipt.heard || (await checked).state !== entry.state;
}

async function check(receipt) {
  const now = await readEntry(receipt.ref);
  const outcome = now.outcome(receipt);
  update(receipt.id, outcome);
  if (outcome.final) dispatchEvent(new Event("decided"));
  return now;
}

/** The strip that shows them, above every view. */
export function receipts(signal) {
  const element = h("div.receipts");
  const draw = () => refill(element, all().toReversed().map(line));
  const rounds = new Map();

  function isDue({ id, final }) {
    if (final || sending.has(id)) return false;
    const round = rounds.set(id, (rounds.get(id) ?? 0) + 1).get(id);
    return round < SLOWEST || round % SLOWEST === 0;
  }

  addEventListener("receipts", draw, { signal });
  poll(signal, () => Promise.all(all().filter(isDue).map(check)), CHECK_MS);
  draw();
  return element;
}

function line({ id, link, about, tone, text }) {
  const dismiss = h("button", { "aria-label": "Dismiss", "data-key": id, onclick: () => remove(id) }, icon("close"));
  return notice(tone, h("p", h("a", { href: link }, exact(about)), " ", h("b", text)), dismiss);
}
