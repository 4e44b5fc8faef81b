// Fetch the lanes that are on the screen, when they may have changed, and show them in the timeline.

const TIMELINE_MILLISECONDS = 1000;
const SAMPLED_LANES = 64;
const SAMPLED_FAILURES = 16;
const MAX_LANES = 500;
const SCROLL_END_MILLISECONDS = 100;

// The sample is every second, fourth or eighth agent and so on, so that it stays the same while the swarm grows.
function sampleLanes(agents) {
  const stride = 2 ** Math.max(0, Math.ceil(Math.log2(agents.length / SAMPLED_LANES)));
  let failures = 0;
  return agents.filter((row, index) => index % stride === 0 || (row.state === "failed" && failures++ < SAMPLED_FAILURES));
}

const timeline = new Timeline((row) => (row.items ? timeline.list.toggle(row) : openRow(row)), sampleLanes);
const timesOfSwarms = new WeakMap();

function timesOf(rows) {
  if (!timesOfSwarms.has(rows)) timesOfSwarms.set(rows, { length: 0, breaks: [], kinds: [], nodes: [] });
  return timesOfSwarms.get(rows);
}

function drawTimelineView() {
  timeline.show(rootRow(), timesOf(board.rows), byId("find").value);
}

// The swarm's log can be a moment behind its rows, so a lane is fetched twice after its row's last change.
function isLaneStale(row) {
  return !row.items && (isUnfinished(row) || row.laneVersions?.[0] !== row.version);
}

async function refreshTimeline() {
  if (place.view !== "timeline" || document.hidden || !connection.isLive || !rootRow()) return;
  const { swarm, rows } = board;
  const visible = new Set([rootRow(), ...timeline.list.visibleLines().flatMap((line) => line.lanes)]);
  const stale = [...visible].filter(isLaneStale).slice(0, MAX_LANES);
  if (!stale.length) return;
  const [ids, versions] = [(some) => some.map((row) => row.id), stale.map((row) => row.version)];
  const answer = await call("timeline", { swarm, agents: ids(stale), loaded: ids(stale.filter((row) => row.node)) }).catch(showViewError);
  if (!answer) return;
  const times = timesOf(rows);
  Object.assign(times, { length: answer.length, breaks: answer.breaks, kinds: answer.kinds, nodes: [...new Set([...times.nodes, ...answer.nodes])] });
  stale.forEach((row, index) => {
    row.spans = (answer.lanes[row.id] ?? []).map(([start, end, kind, node]) => [start, end, kind, Math.max(0, times.nodes.indexOf(answer.nodes[node]))]);
    row.laneVersions = [row.laneVersions?.[1], versions[index]];
  });
  if (place.view === "timeline") drawTimelineView();
}

const pollTimeline = repeat(refreshTimeline, TIMELINE_MILLISECONDS);
let scrollTimer;
for (const name of ["scroll", "click", "keyup"]) {
  byId("scroller").addEventListener(name, () => {
    clearTimeout(scrollTimer);
    scrollTimer = setTimeout(pollTimeline, SCROLL_END_MILLISECONDS);
  });
}
