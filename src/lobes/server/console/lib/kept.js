// What this tab remembers across Back and a reload: the token, the name, drafts and places. Signing out forgets it all.

export const kept = (key) => JSON.parse(sessionStorage.getItem(`lobes.${key}`));
export const forgetAll = () => sessionStorage.clear();

/** An empty value is forgotten. */
export function keep(key, value) {
  sessionStorage.removeItem(`lobes.${key}`);
  try {
    if (value) sessionStorage.setItem(`lobes.${key}`, JSON.stringify(value));
  } catch {
    // The tab's storage is full. What is on the screen still works.
  }
}
