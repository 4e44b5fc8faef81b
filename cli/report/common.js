// The survey, and what every part of the page needs. Agents' text enters the page only as text nodes.
"use strict";

const survey = JSON.parse(document.getElementById("survey").textContent);
const rows = survey.rows;
const STATES = ["failed", "asking", "running", "waiting", "queued", "paused", "stopped", "done", "idle"];
const UNSEEN = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

rows.forEach((row, number) => {
  const above = rows[row.above];
  const parent = above?.items ? above.above : above;
  Object.assign(row, { number, above, children: [], critical: [], depth: above ? above.depth + 1 : 0 });
  row.path = parent ? `${parent.path}/${row.name}` : survey.path;
  row.label = row.items ? `${row.name}[]` : row.name;
  above?.children.push(row);
});
for (const run of survey.critical) rows[run.row].critical.push(run);
const agents = rows.filter((row) => !row.items);
const isLive = agents.some((row) => !["done", "failed", "stopped", "idle"].includes(row.state));

function byId(id) {
  return document.getElementById(id);
}

function visible(text) {
  return text.replaceAll("\r\n", "\n").replace(UNSEEN, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean).map((child) => (typeof child === "string" ? visible(child) : child)));
  return made;
}

function button(className, text, onClick) {
  const made = element("button", className, text);
  made.type = "button";
  made.addEventListener("click", onClick);
  return made;
}

function agentLink(row, text = shortPath(row)) {
  const link = button("link", text, () => showTranscript(row));
  link.title = `${row.path}: ${row.state}`;
  return link;
}

function shortPath(row) {
  return row.depth ? row.path.slice(survey.path.length + 1) : row.name;
}

function* walk(row) {
  yield row;
  for (const child of row.children) yield* walk(child);
}

function grouped(number) {
  return number.toLocaleString("en-US");
}

function counted(number, noun) {
  return `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
}

function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

function duration(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  if (seconds < 60) return `${+(milliseconds / 1000).toFixed(1)} s`;
  const [large, small, ...units] = seconds < 3600 ? [seconds / 60, seconds % 60, "min", "s"] : [seconds / 3600, Math.floor(seconds / 60) % 60, "h", "min"];
  return `${Math.floor(large)} ${units[0]}${small ? ` ${small} ${units[1]}` : ""}`;
}

function dollars(cost) {
  const digits = cost && cost < 0.1 ? (cost < 0.001 ? 5 : 3) : 2;
  return `$${cost.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

function moment(seconds) {
  return new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

function nodeName(number) {
  return survey.nodes[number]?.slice(0, 8) || "not recorded";
}

function timesInWords(times) {
  return survey.kinds.flatMap((kind, index) => (times[index] ? [`${kind} ${duration(times[index])}`] : [])).join(" · ");
}

function badge(state, text = state) {
  return element("span", `badge ${state}`, text);
}

// Shows the first few items, and the next few at each press of a button.
function appendInPages(container, items, pageSize, draw, describeRest) {
  container.append(...items.slice(0, pageSize).map(draw));
  const rest = items.slice(pageSize);
  if (!rest.length) return;
  const more = button("link more", describeRest?.(rest) ?? `${grouped(rest.length)} more`, () => {
    more.remove();
    appendInPages(container, rest, Math.min(pageSize * 4, 500), draw, describeRest);
  });
  container.append(more);
}
