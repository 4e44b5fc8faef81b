// Paint the spans of one or more agents on a canvas.

const HUES = [212, 158, 278, 44, 326, 188, 96, 246];
const isDark = matchMedia("(prefers-color-scheme: dark)");

function colour(kind, node) {
  if (kind === "queued") return isDark.matches ? "#4a515c" : "#cfd4dc";
  const lightness = { model: [44, 66], cell: [74, 38], waiting: [58, 52] }[kind][+isDark.matches];
  return `hsl(${HUES[node % HUES.length] + 17 * Math.floor(node / HUES.length)} 62% ${lightness}%)`;
}

function themeColours() {
  const style = getComputedStyle(document.documentElement);
  return { grid: style.getPropertyValue("--rule"), critical: style.getPropertyValue("--critical"), failed: style.getPropertyValue("--failed") };
}

// Each of `lanes` is a row with `spans`, and with `critical` if its parts of the critical path are known.
function paintLanes(canvas, lanes, height, { width, x, range, ticks, theme }, { kinds, breaks }) {
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const fill = (style, start, end, top, thickness, minWidth = 0.5) => {
    if (end < range[0] || start > range[1]) return;
    const left = Math.max(x(start), -1);
    context.fillStyle = style;
    context.fillRect(Math.min(left, width - minWidth), top, Math.max(Math.min(x(end), width) - left, minWidth), thickness);
  };
  for (const time of ticks) fill(theme.grid, time, time, 0, height, 1);
  for (const [time] of breaks) for (let y = 0; y < height; y += 5.5) fill("#888", time, time, y, 2, 1);
  const laneHeight = (height - 6) / lanes.length;
  const barHeight = Math.max(laneHeight - (laneHeight > 8 ? 3 : 0.6), 0.7);
  const forEachLane = (draw) => lanes.forEach((row, index) => draw(row, 3 + index * laneHeight));
  // Thin lanes overlap, so paint the waits first, then the work, then the critical path and failures.
  for (const kind of ["queued", "waiting", "cell", "model"]) {
    const thickness = Math.min(barHeight, { queued: 5, waiting: 2 }[kind] ?? barHeight);
    const wanted = kinds.indexOf(kind);
    forEachLane((row, top) => {
      for (const [start, end, index, node] of row.spans) {
        if (index === wanted) fill(colour(kind, node), start, end, top + (barHeight - thickness) / 2, thickness);
      }
    });
  }
  forEachLane((row, top) => {
    const end = row.spans.at(-1)?.[1];
    for (const run of row.critical ?? []) fill(theme.critical, run.start, run.end, top + barHeight + 0.5, 2, 1);
    if (row.state === "failed" && end) fill(theme.failed, end, end, top - 1, Math.max(barHeight + 2, 4), 4);
  });
}
