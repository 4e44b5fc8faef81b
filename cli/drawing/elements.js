// Create the elements of a page. Text from agents is only ever inserted as text nodes.
"use strict";

const CONTROL_CHARACTERS = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

function byId(id) {
  return document.getElementById(id);
}

function escapeControls(text) {
  return text.replaceAll("\r\n", "\n").replace(CONTROL_CHARACTERS, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

function element(tag, className, ...children) {
  const created = document.createElement(tag);
  if (className) created.className = className;
  created.append(...children.filter(Boolean).map((child) => (typeof child === "string" ? escapeControls(child) : child)));
  return created;
}

// Text that has not changed is left alone, so that the user's selection in it survives.
function setText(target, text) {
  const escaped = escapeControls(text);
  if (target.textContent !== escaped) target.textContent = escaped;
}

function button(className, text, handler) {
  const created = element("button", className, text);
  created.type = "button";
  created.addEventListener("click", handler);
  return created;
}

function badge(state, text = state) {
  return element("span", `badge ${state}`, text);
}

function figure(value, unit) {
  return element("span", "figure", element("b", "", value), ` ${unit}`);
}

function meter(parts, total) {
  const bars = parts.filter(([, size]) => size).map(([className, size]) => {
    const part = element("i", className);
    part.style.width = `${(100 * size) / total}%`;
    return part;
  });
  return element("span", "meter", ...bars);
}

// Show the first page of items, and a button that shows the next page.
function appendInPages(container, items, pageSize, draw, describeRest) {
  container.append(...items.slice(0, pageSize).map(draw));
  const rest = items.slice(pageSize);
  if (!rest.length) return;
  const more = button("link more", describeRest?.(rest) ?? `${formatNumber(rest.length)} more`, () => {
    more.remove();
    appendInPages(container, rest, Math.min(pageSize * 4, 500), draw, describeRest);
  });
  container.append(more);
}

// Replace an element's children only if `content` has changed, which keeps the focus and the selection otherwise.
function drawIfChanged(target, content, draw) {
  const text = JSON.stringify(content);
  if (target.drawnContent !== text) target.replaceChildren(...draw().filter(Boolean));
  target.drawnContent = text;
}

function setBadge(target, state) {
  target.className = `badge ${state}`;
  setText(target, state);
}

function onClick(id, handler) {
  byId(id).addEventListener("click", () => handler(byId(id)));
}
