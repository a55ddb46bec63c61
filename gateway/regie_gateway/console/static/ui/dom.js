// Builds and updates DOM nodes. A string only ever becomes a text node or an attribute's value.

const SVG_TAGS = new Set(["svg", "path"]);
const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit", "onkeydown"];

/** `h("a.button.small", {href}, "text")`. The attributes are optional; children that are null or false are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag || "div");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const className = [...classes, attributes.class].filter(Boolean).join(" ");
  for (const [name, value] of Object.entries({ ...attributes, class: className || null })) set(node, name, value);
  node.append(...nodes(children));
  return node;
}

/** Makes `parent`'s children like these. Nodes stay where they can, and with them focus, selection and clicks.
 * One with a `data-key` is only ever taken for the node with the same key. */
export function patch(parent, ...children) {
  const wanted = nodes(children);
  const keyed = new Map([...parent.children].map((child) => [keyOf(child), child]));
  wanted.forEach((next, place) => {
    const here = parent.childNodes[place] ?? null;
    const like = keyOf(next) ? keyed.get(keyOf(next)) : here;
    const node = like?.nodeName === next.nodeName && keyOf(like) === keyOf(next) ? like : next;
    if (node !== next) update(node, next);
    if (node === here) return;
    if (here && !keyOf(here)) here.replaceWith(node);
    else parent.insertBefore(node, here);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const keyOf = (node) => node.dataset?.key;

function update(present, next) {
  if (present instanceof Text) {
    if (present.data !== next.data) present.data = next.data;
    return;
  }
  for (const name of new Set([...present.getAttributeNames(), ...next.getAttributeNames()])) {
    const isTheUsers = name === "open";
    if (!isTheUsers && present.getAttribute(name) !== next.getAttribute(name))
      set(present, name, next.getAttribute(name));
  }
  for (const name of HANDLERS) present[name] = next[name];
  patch(present, [...next.childNodes]);
}

function set(node, name, value) {
  if (HANDLERS.includes(name)) node[name] = value;
  else if (value == null || value === false) node.removeAttribute(name);
  else if (name === "style")
    node.style.cssText = value; // The page's policy forbids the attribute itself.
  else node.setAttribute(name, value === true ? "" : value);
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(child)));
}
