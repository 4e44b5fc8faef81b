// Draw the timeline, which has a lane for each agent, with its axis and its legend.

const LANE_HEIGHT = 22;
const MAX_FOLDED_HEIGHT = 110;
const MIN_RANGE_MILLISECONDS = 5;
const TICK_STEPS = [1, 2, 5, 10, 20, 50, 100, 200, 500].concat(
  [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400].map((seconds) => seconds * 1000),
);

function ticksIn(range, width) {
  const minStep = ((range[1] - range[0]) * 90) / Math.max(width, 90);
  const step = TICK_STEPS.find((size) => size >= minStep) ?? Math.ceil(minStep / 864e5) * 864e5;
  const first = Math.ceil(range[0] / step);
  return Array.from({ length: Math.floor(range[1] / step) - first + 1 }, (_, index) => (first + index) * step);
}

class Timeline {
  // The range of times on the axis, or null for all of them.
  zoom = null;

  // A folded line holds a thin lane for each agent under it. `sample` may choose fewer of them.
  constructor(open, sample = (agents) => agents) {
    const scroller = byId("scroller");
    const measure = ({ row, isFolded }) => {
      const lanes = isFolded ? sample([...walk(row)].filter((below) => !below.items)) : [row];
      return { lanes, height: Math.max(LANE_HEIGHT, Math.min(MAX_FOLDED_HEIGHT, lanes.length * 3 + 6)) };
    };
    this.list = new TreeList(scroller, { createLine: (row, name) => this.createLane(row, name), measure, startsFolded: isLargeMap, open });
    scroller.addEventListener("mousedown", (event) => this.zoomOnDrag(event));
    scroller.addEventListener("keydown", (event) => this.zoomOnKey(event));
    byId("whole").addEventListener("click", () => this.zoomTo(null));
    isDark.addEventListener("change", () => this.redraw());
    new ResizeObserver(() => this.redraw()).observe(scroller);
  }

  // `times` has the timeline's `length`, `breaks`, `kinds` and `nodes`, and perhaps its `critical` path.
  show(root, times, pattern) {
    if (root !== this.list.root) this.zoom = null;
    this.times = times;
    this.drawAxis();
    this.drawLegend();
    this.list.show(root, pattern);
  }

  redraw() {
    if (this.times) this.show(this.list.root, this.times, this.list.pattern);
  }

  drawAxis() {
    const axis = element("span", "track");
    byId("axis").replaceChildren(element("span"), axis);
    const [range, width] = [this.zoom ?? [0, this.times.length || 1], axis.clientWidth];
    const scale = width / (range[1] - range[0]);
    const x = (time) => (time - range[0]) * scale;
    const timeAt = (clientX) => range[0] + (clientX - axis.getBoundingClientRect().left) / scale;
    this.track = { axis, range, width, x, timeAt, ticks: ticksIn(range, width), theme: themeColours() };
    for (const time of this.track.ticks.filter((time) => x(time) < width - 50)) {
      const isFine = range[1] - range[0] < 10_000 && time >= 1000;
      const label = element("span", "", isFine ? `${time / 1000} s` : time ? duration(time) : "0");
      label.style.left = `${x(time)}px`;
      axis.append(label);
    }
    byId("whole").hidden = !this.zoom;
  }

  drawLegend() {
    const { kinds, nodes, breaks, critical } = this.times;
    const key = (className, text, background = "") => {
      const swatch = element("i", className);
      swatch.style.background = background;
      return element("span", "key", swatch, text);
    };
    const nodeKeys = nodes.length > 1 ? nodes.map((id, node) => key("dot", nodeName(id), colour("model", node))) : [];
    byId("legend").replaceChildren(...kinds.map((kind) => key(`kind-${kind}`, kind)), critical ? key("on-path", "critical path") : "");
    const idle = breaks.length ? ` Dotted lines stand for ${duration(sum(breaks.map(([, gap]) => gap)))} with no work.` : "";
    drawIfChanged(byId("timeline-note"), [nodes, idle, isDark.matches], () => {
      const nodeLegend = element("span", "", nodeKeys.length && "Nodes:");
      appendInPages(nodeLegend, nodeKeys, 8, (drawnKey) => drawnKey);
      return [element("span", "", `Click a lane for its transcript. Drag to zoom.${idle}`), nodeLegend];
    });
  }

  createLane(row, name) {
    const [count, state, canvas] = [element("span", "faint small"), element("span"), element("canvas", "track")];
    let line;
    const laneAt = (event) => line.lanes[Math.floor(((event.offsetY - 3) / (line.height - 6)) * line.lanes.length)] ?? row;
    name.append(count, state);
    canvas.addEventListener("mousemove", (event) => (canvas.title = this.describe(laneAt(event), this.track.timeAt(event.clientX))));
    canvas.addEventListener("click", (event) => {
      event.preventDefault(); // a folded line holds several agents, so the list must not open its own row
      if (!this.wasDragged && !laneAt(event).items) this.list.open(laneAt(event));
    });
    const update = (newLine) => {
      line = newLine;
      count.hidden = !row.items;
      if (row.items) setText(count, doneCount(row));
      state.className = `state small ${row.state}`;
      setText(state, row.state === "done" ? "" : row.state);
      paintLanes(canvas, line.lanes, line.height, this.track, this.times);
    };
    return { node: element("div", "lane", name, canvas), update };
  }

  describe(row, time) {
    const { kinds, nodes } = this.times;
    const [start, end, kind, node] = row.spans.find(([start, end]) => start <= time && time < end) ?? [];
    if (kind === undefined) return row.path;
    const where = kinds[kind] !== "queued" && nodes[node] ? ` on ${nodeName(nodes[node])}` : "";
    return `${row.path}: ${kinds[kind]}${where}, ${duration(end - start)}`;
  }

  zoomTo(range) {
    const length = range && Math.max(range[1] - range[0], MIN_RANGE_MILLISECONDS);
    const from = range && Math.max(0, Math.min(range[0], this.times.length - length));
    this.zoom = range && length < this.times.length ? [from, from + length] : null;
    this.redraw();
  }

  zoomOnKey(event) {
    const [from, to] = this.track.range;
    const quarter = (to - from) / 4;
    const shifts = { "+": [1, -1], "-": [-2, 2], ...(event.shiftKey && { ArrowLeft: [-1, -1], ArrowRight: [1, 1] }) }[event.key];
    if (shifts && !event.ctrlKey && !event.metaKey) this.zoomTo([from + shifts[0] * quarter, to + shifts[1] * quarter]);
  }

  zoomOnDrag(down) {
    this.wasDragged = false;
    if (down.button || !down.target.closest(".track")) return;
    const { left, right } = this.track.axis.getBoundingClientRect();
    const edges = (event) => [down.clientX, Math.min(Math.max(event.clientX, left), right)].sort((a, b) => a - b);
    const dragging = new AbortController();
    addEventListener("mousemove", (event) => {
      const [from, to] = edges(event);
      const box = this.list.scroller.getBoundingClientRect();
      byId("selection").hidden = to - from < 5;
      Object.assign(byId("selection").style, { left: `${from}px`, width: `${to - from}px`, top: `${box.top}px`, height: `${box.height}px` });
    }, dragging);
    addEventListener("mouseup", (event) => {
      dragging.abort();
      if (byId("selection").hidden) return;
      this.wasDragged = byId("selection").hidden = true;
      this.zoomTo(edges(event).map(this.track.timeAt));
    }, dragging);
  }
}
