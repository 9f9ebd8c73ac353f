// DOM and formatting helpers. User-supplied text only becomes text nodes and attribute values, never markup.

const selectElement = (selector) => document.querySelector(selector);
const isPresent = (value) => value !== null && value !== undefined && value !== false;

/**
 * Create an element. In `attributes`, names that start with `on` are event listeners and `style` is an object.
 * Attribute values and `children` that are null, undefined or false are omitted.
 */
function createElement(tagName, attributes = {}, ...children) {
  const element = document.createElement(tagName);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (isPresent(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(isPresent));
  return element;
}

const createButton = (attributes, ...children) => createElement("button", { type: "button", ...attributes }, ...children);
const createTag = (text) => createElement("span", { class: "tag" }, text);
const createCode = (text) => createElement("code", {}, text);
const computeSum = (values) => values.reduce((total, value) => total + value, 0);
const formatNumber = new Intl.NumberFormat("en").format;
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Round half up, as the terminal report does. */
const formatDecimal = (number, digitCount = 1) => (Math.floor(number * 10 ** digitCount + 0.5) / 10 ** digitCount).toFixed(digitCount);

/** Format `percentage` with one decimal. Only exactly 0 and 100 are shown as 0.0% and 100.0%. */
function formatPercent(percentage) {
  return `${formatDecimal(percentage > 0 && percentage < 100 ? Math.min(Math.max(percentage, 0.1), 99.9) : percentage)}%`;
}

function formatDuration(seconds) {
  if (seconds < 0.9995) return `${formatDecimal(seconds * 1000, seconds < 0.00995 ? 1 : 0)} ms`;
  if (seconds < 120) return `${formatDecimal(seconds)} s`;
  return seconds < 7200 ? `${formatDecimal(seconds / 60)} min` : `${formatDecimal(seconds / 3600)} h`;
}

/** Render `text`, with each backtick-quoted span as a code element. */
function renderInlineCode(text) {
  const nodes = text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? createCode(part) : part));
  return createElement("span", {}, nodes);
}
