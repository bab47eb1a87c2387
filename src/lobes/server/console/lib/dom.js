// Builds elements. A string is only ever text: nothing in the console parses markup.

// Characters that reorder or hide what is around them. Prose keeps its joiners and odd spaces; exact text does not.
const MISLEADING = /((?:(?![\t\n\r])[\p{Cc}\u202a-\u202e\u2066-\u2069\u{e0000}-\u{e007f}]){1,64})/u;
const INVISIBLE = /((?:(?![\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]){1,64})/u;

/** `h("a.primary", {href, onclick}, "text", node, [more])`. Children that are null or false are left out. */
export function h(selector, ...rest) {
  return build((tag) => document.createElement(tag), selector, rest);
}

export function svg(selector, ...rest) {
  return build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, rest);
}

export function fill(element, ...children) {
  element.replaceChildren(fragment(children));
  return element;
}

/** Text in which each character that cannot be seen is shown as its code point. */
export function exact(text) {
  return reveal(text, INVISIBLE);
}

export function fragment(children) {
  const all = new DocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) all.append(child);
    else if (child != null && child !== false) all.append(reveal(String(child), MISLEADING));
  }
  return all;
}

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}

function reveal(text, pattern) {
  const all = new DocumentFragment();
  text.split(pattern).forEach((part, at) => {
    if (at % 2) all.append(h("mark.unseen", { title: "Invisible characters" }, [...part].map(codePoint).join(" ")));
    else if (part) all.append(document.createTextNode(part));
  });
  return all;
}

function codePoint(character) {
  return `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
}
