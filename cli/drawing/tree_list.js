// Show a tree of agents as a list that folds, filters and takes the arrow keys. Only visible lines are in the DOM.
// A row has `name`, `path`, `state`, `doing`, `depth`, `above` and `children`. It is a map if it has `items`.

const STATES = ["failed", "asking", "running", "waiting", "queued", "paused", "stopped", "done", "idle"];
const MAX_OPEN_MAP_ITEMS = 12;
const OVERSCAN_PIXELS = 150;

function* walk(row) {
  yield row;
  for (const child of row.children) yield* walk(child);
}

function labelOf(row) {
  return row.items ? `${row.name}[]` : row.name;
}

// The items of a map of asks are chunks, so its rows are counted instead.
function doneCount(map) {
  if (map.row_counts) return `${pluralize(map.row_counts.done, "row")} done`;
  return `${formatNumber(map.items.done ?? 0)}/${formatNumber(map.children.length)}`;
}

function isLargeMap(row) {
  return Boolean(row.items) && row.children.length > MAX_OPEN_MAP_ITEMS;
}

// Return the rows that match the filter and their ancestors, or null if the filter is empty.
function matchingRows(root, pattern) {
  const words = pattern.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return null;
  const states = words.filter((word) => STATES.includes(word));
  const texts = words.filter((word) => !states.includes(word));
  const found = new Set();
  for (const row of walk(root)) {
    if (states.length && !states.includes(row.state)) continue;
    const searched = texts.length && `${row.path} ${row.node ?? ""} ${row.doing}`.toLowerCase();
    if (!texts.every((word) => searched.includes(word))) continue;
    for (let above = row; above && !found.has(above); above = above.above) found.add(above);
  }
  return found;
}

class TreeList {
  lines = [];
  cursor = null;
  folds = new WeakMap();
  drawn = new Map();

  // `createLine(row, name)` returns a line's `node`, which holds the element `name`, and a function `update(line)`.
  // `measure(line)` returns the line's `height`, and any other fields that `update` needs.
  // A line's elements are kept while it is visible, so that an update cannot interrupt a click.
  constructor(scroller, { createLine, measure, startsFolded, open }) {
    Object.assign(this, { scroller, createLine, measure, startsFolded, open, body: scroller.querySelector(".tree-lines") });
    scroller.addEventListener("scroll", () => this.drawVisible());
    scroller.addEventListener("keydown", (event) => this.handleKey(event));
    scroller.addEventListener("focus", () => this.markCursor());
  }

  show(root, pattern) {
    if (root !== this.root || pattern !== this.pattern) this.scroller.scrollTop = 0;
    Object.assign(this, { root, pattern });
    this.layOut();
  }

  layOut() {
    const found = this.root && matchingRows(this.root, this.pattern);
    let top = 0;
    const add = (row) => {
      if (found && !found.has(row)) return;
      const isFolded = !found && (this.folds.get(row) ?? this.startsFolded(row));
      const line = { row, top, isFolded, canFold: !found && row.children.length > 0 };
      this.lines.push(Object.assign(line, this.measure(line)));
      top += line.height;
      if (!isFolded) row.children.forEach(add);
    };
    this.lines = [];
    if (this.root) add(this.root);
    this.body.style.height = `${top}px`;
    this.drawVisible(true);
  }

  visibleLines() {
    const [from, to] = [this.scroller.scrollTop - OVERSCAN_PIXELS, this.scroller.scrollTop + this.scroller.clientHeight + OVERSCAN_PIXELS];
    return this.lines.filter((line) => line.top + line.height > from && line.top < to);
  }

  drawVisible(updatesAll = false) {
    const visible = this.visibleLines();
    const wanted = new Set(visible.map((line) => line.row));
    for (const [row, { node }] of this.drawn) if (!wanted.has(row) && this.drawn.delete(row)) node.remove();
    let previous = null;
    for (const line of visible) {
      const isNew = !this.drawn.has(line.row);
      if (isNew) this.drawn.set(line.row, this.drawLine(line.row));
      const { node, update } = this.drawn.get(line.row);
      if (isNew || updatesAll) update(line);
      if (isNew && previous) previous.after(node);
      else if (isNew) this.body.prepend(node);
      previous = node;
    }
    this.markCursor();
  }

  drawLine(row) {
    const fold = element("span", "fold");
    const label = element("span", "link");
    const name = element("span", "name", fold, label);
    name.style.paddingLeft = `${row.depth * 14 + 4}px`;
    const { node, update } = this.createLine(row, name);
    Object.assign(node, { id: `${this.scroller.id}-${row.id}`, role: "treeitem", ariaLevel: row.depth + 1 });
    node.addEventListener("click", (event) => {
      this.cursor = row;
      if (event.target === fold && node.ariaExpanded) this.toggle(row);
      else if (!event.defaultPrevented) this.open(row);
    });
    const updateLine = (line) => {
      Object.assign(node.style, { top: `${line.top}px`, height: `${line.height}px` });
      node.ariaExpanded = line.canFold ? !line.isFolded : null;
      setText(fold, line.canFold ? (line.isFolded ? "▸" : "▾") : "");
      setText(label, labelOf(row));
      label.title = escapeControls(row.path);
      update(line);
    };
    return { node, update: updateLine };
  }

  markCursor() {
    const cursor = this.cursor ?? this.root;
    for (const [row, { node }] of this.drawn) node.ariaSelected = row === cursor;
    this.scroller.setAttribute("aria-activedescendant", this.drawn.get(cursor)?.node.id ?? "");
  }

  toggle(row) {
    this.folds.set(row, !(this.folds.get(row) ?? this.startsFolded(row)));
    this.layOut();
  }

  // Put the cursor on a row, and unfold and scroll as little as it takes to show it.
  reveal(row) {
    for (let above = row.above; above; above = above.above) this.folds.set(above, false);
    this.layOut();
    this.moveTo(this.lines.find((line) => line.row === row));
  }

  moveTo(line) {
    if (!line) return;
    const room = this.scroller.clientHeight - this.scroller.firstElementChild.offsetHeight;
    this.cursor = line.row;
    this.scroller.scrollTop = Math.min(line.top, Math.max(this.scroller.scrollTop, line.top + line.height - room));
    this.drawVisible();
  }

  handleKey(event) {
    const index = Math.max(0, this.lines.findIndex((line) => line.row === this.cursor));
    const line = this.lines[index];
    if (!line || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const move = (count) => this.moveTo(this.lines[Math.max(0, Math.min(index + count, this.lines.length - 1))]);
    const page = Math.floor(this.scroller.clientHeight / line.height) - 2;
    const isOpen = line.canFold && !line.isFolded;
    const action = {
      ArrowDown: () => move(1),
      ArrowUp: () => move(-1),
      PageDown: () => move(page),
      PageUp: () => move(-page),
      End: () => move(Infinity),
      Home: () => move(-Infinity),
      ArrowRight: () => (line.isFolded ? this.toggle(line.row) : isOpen && move(1)),
      ArrowLeft: () => (isOpen ? this.toggle(line.row) : this.moveTo(this.lines.find((other) => other.row === line.row.above))),
      " ": () => line.canFold && this.toggle(line.row),
      Enter: () => this.open(line.row),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
