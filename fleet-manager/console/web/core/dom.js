// Pages describe themselves afresh for each change, and `render` alters only what differs, so focus and typing survive.
// A string only ever becomes a text node, an attribute or a property: no markup is parsed.

/** @typedef {Record<string, unknown>} Props */
/** @typedef {{tag: string, props: Props, children: Flat[]}} Tag */
/** @typedef {Tag | string} Flat */
/** @typedef {Flat | number | false | null | undefined | Views} View */
/** @typedef {View[]} Views */

/** @type {WeakMap<Node, Tag>} */
const drawn = new WeakMap();

/**
 * @param {string} name A tag with its classes, such as `p.muted`.
 * @param {Props} props Functions and objects become properties, and the rest attributes. Another `key` makes a new element.
 * @param {View[]} children
 * @returns {Tag}
 */
export function h(name, props, ...children) {
  const [tag = "div", ...classes] = name.split(".");
  return { tag, props: classes.length ? { ...props, class: classes.join(" ") } : props, children: flatten(children) };
}

/**
 * What is left out still takes a place, so that its siblings keep their elements.
 * @param {View} view
 * @param {Flat[]} flat
 */
function flatten(view, flat = []) {
  if (Array.isArray(view)) for (const part of view) flatten(part, flat);
  else flat.push(typeof view === "number" ? String(view) : view || "");
  return flat;
}

/**
 * @param {Element} parent
 * @param {View} view
 */
export function render(parent, view) {
  let node = parent.firstChild;
  for (const child of flatten(view)) {
    const next = node?.nextSibling ?? null;
    if (node && isSameKind(node, child)) update(node, child);
    else if (node) node.replaceWith(create(child));
    else parent.append(create(child));
    node = next;
  }
  while (node) {
    const surplus = node;
    node = node.nextSibling;
    surplus.remove();
  }
}

/** @type {(node: Node, wanted: Flat) => boolean} */
function isSameKind(node, wanted) {
  const before = drawn.get(node);
  return typeof wanted === "string" ? !before : before?.tag === wanted.tag && before.props.key === wanted.props.key;
}

/** @type {(wanted: Flat) => Node} */
function create(wanted) {
  const node = typeof wanted === "string" ? new Text() : document.createElement(wanted.tag);
  update(node, wanted);
  return node;
}

/** @type {(node: Node, wanted: Flat) => void} */
function update(node, wanted) {
  if (typeof wanted === "string") {
    if (node.nodeValue !== wanted) node.nodeValue = wanted;
    return;
  }
  const before = drawn.get(node);
  if (before === wanted || !(node instanceof Element)) return;
  for (const name of Object.keys({ ...before?.props, ...wanted.props })) {
    const [old, value] = [before?.props[name], wanted.props[name]];
    if (old === value || name === "key") continue;
    if (Object(value ?? old) === (value ?? old)) Reflect.set(node, name, value ?? null);
    else if (value == null || (value === false && !name.startsWith("aria-"))) node.removeAttribute(name);
    else node.setAttribute(name, String(value));
  }
  drawn.set(node, wanted);
  // A custom element keeps its own children.
  if (!wanted.tag.includes("-")) render(node, wanted.children);
}
