// The server words its errors for programmers. These are the same errors for the person at the console.

const BY_TYPE = {
  unauthorized: "The server does not accept that token. It may have expired.",
  forbidden: "You are not allowed to do that with this token, or from this address.",
  session_busy: "The session is busy with another turn. Try again when that has ended.",
  approval_required: "A call in this session waits for a decision. Decide it first.",
  conflict: "Somebody else changed this in the meantime.",
  cannot_resume: "This server cannot go on with the turn. The program that began it has to.",
  overloaded: "The server is busy. Try again in a moment.",
  shutting_down: "The server is restarting. Try again in a moment.",
  store_error: "The server cannot reach its database.",
  internal_error: "The server failed. Its log has the cause.",
  too_large: "That is more than the server takes at once.",
};
const STATUS = /^\d{3} \w+_error: /;
const CLAUSES = /(?=[:;.,] )/;
const CODE = /\w=|`|\w\(\)|(^| )--\w|\b[A-Z]+_[A-Z_]+\b|\b(header|lobes\.\w|pip install)/;

export const explain = ({ type, message }) => BY_TYPE[type] ?? withoutCode(message);

/** The cause, up to where the message begins to advise a programmer. */
export function withoutCode(message) {
  const clauses = message.replace(STATUS, "").split(CLAUSES);
  const end = clauses.findIndex((clause) => CODE.test(clause));
  if (end === 0) return "It needs a change in how the server is set up.";
  const cause = (end < 0 ? clauses : clauses.slice(0, end)).join("");
  return cause.charAt(0).toUpperCase() + cause.slice(1) + (/[.!?]$/.test(cause) ? "" : ".");
}

export const hasCode = (message) => CODE.test(message);
