// DOM helpers. Strings are only ever inserted as text nodes, so a record's content cannot inject markup.

export const getElement = (id) => document.getElementById(id);

const flattenChildren = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/**
 * createElement("p.muted.small", {title: "..."}, ...children). Falsy children other than 0 are dropped.
 * The properties are optional. A name with a hyphen, such as "aria-label", sets an attribute.
 */
export function createElement(selector, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classNames);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  element.append(...flattenChildren(children));
  return element;
}

export const createButton = (text, onclick, properties = {}) =>
  createElement("button", { type: "button", onclick, ...properties }, text);

export const createChip = (text, tone = "muted") => createElement(`span.chip.${tone}`, text);

/** Create a <details> element whose state and focus `replaceContent` preserves under `key`. */
export const createDisclosure = (key, summary, ...children) =>
  createElement("details", { "data-key": key }, createElement("summary", { "data-key": `${key}-summary` }, summary), children);

/** Create a table. The first cell of each row is its header. */
export function createTable(caption, headings, rows) {
  const renderRow = ([header, ...cells]) =>
    createElement("tr", createElement("th", { scope: "row" }, header), cells.map((cell) => createElement("td", cell)));
  return createElement(
    "table",
    createElement("caption", caption),
    createElement("thead", createElement("tr", headings.map((heading) => createElement("th", { scope: "col" }, heading)))),
    createElement("tbody", rows.map(renderRow)),
  );
}

/**
 * Replace the children of `container`, unless the new ones are equal. Elements with the same data-key keep their focus
 * and their open state. If the focused element has no successor, the container takes the focus.
 */
export function replaceContent(container, ...children) {
  const replacement = container.cloneNode();
  replacement.append(...flattenChildren(children));
  const findSuccessor = ({ dataset: { key } }) => key && replacement.querySelector(`[data-key="${CSS.escape(key)}"]`);
  for (const details of container.querySelectorAll("details")) {
    const successor = findSuccessor(details);
    if (successor) successor.open = details.open;
  }
  if (replacement.isEqualNode(container)) return;
  const focusTarget = container.contains(document.activeElement) && (findSuccessor(document.activeElement) || container);
  container.replaceChildren(...replacement.childNodes);
  if (focusTarget) moveFocus(focusTarget, { preventScroll: true });
}

/** Focus any element, without adding it to the tab order. */
export function moveFocus(element, options) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus(options);
}

/** Replace a select's options with [value, text] pairs, keeping the selected value if it is among them. */
export function setOptions(select, options) {
  const selectedValue = select.value;
  replaceContent(select, options.map(([value, text]) => new Option(text, value)));
  if (options.some(([value]) => String(value) === selectedValue)) select.value = selectedValue;
}

/** Set the text and the tone (a CSS class) of a message element. An empty message is hidden. */
export function setMessage(element, text = "", tone = "muted") {
  element.className = `message ${tone}`;
  // A screen reader announces every assignment to a live region.
  if (element.textContent !== text) element.textContent = text;
}

/** Set a message that results from the user's action, and scroll it into view. */
export function showMessage(element, text, tone) {
  setMessage(element, text, tone);
  element.scrollIntoView({ block: "nearest" });
}
