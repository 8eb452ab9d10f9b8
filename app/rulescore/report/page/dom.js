// DOM construction. Strings become text nodes, so an item name is never parsed as markup.

const getElement = (id) => document.getElementById(id);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

// An attribute whose value is a function is an event handler. Children may be nested arrays; falsy ones are skipped.
const createElement = (tag, attributes, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

const createSvgElement = (tag, attributes, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function setChildren(element, ...children) {
  element.replaceChildren();
  populateElement(element, {}, children);
}

// Unlike the disabled attribute, aria-disabled lets a button keep the keyboard focus.
const setEnabled = (button, isEnabled) => button.setAttribute("aria-disabled", !isEnabled);
