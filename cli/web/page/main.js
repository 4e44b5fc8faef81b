// Show the part of the page that the address names, keep it up to date, and handle the keys that work everywhere.

const BOARD_MILLISECONDS = 1000;
const SWARM_VIEWS = {
  tree: () => agentTree.show(rootRow(), byId("find").value),
  timeline: drawTimelineView,
  results: drawResultsView,
};

let revealedAgent = null;

function openRow(row) {
  if (row.items) return goTo({ view: "results", map: row.id });
  goTo({ agent: row.id });
  byId("transcript").focus();
}

// The board's own request reports a lost connection or a removed swarm.
function showViewError(error) {
  if (connection.isLive && !["Unreachable", "NoServer", "UnknownAgent"].includes(error.type)) toast(error.message, "failed");
}

function draw() {
  const swarm = board.swarms.get(place.swarm);
  const isNodes = place.view === "nodes";
  const view = Object.hasOwn(SWARM_VIEWS, place.view) ? place.view : "tree";
  const asking = sum([...board.swarms.values()].map((one) => one.asking));
  document.title = escapeControls(`${asking ? `(${asking}) ` : ""}${isNodes ? "Nodes · " : swarm ? `${swarm.name} · ` : ""}Shoal`);
  document.body.dataset.view = place.view;
  byId("show-swarms").ariaCurrent = !isNodes;
  byId("show-nodes").ariaCurrent = isNodes;
  byId("nodes").hidden = !isNodes;
  byId("swarm").hidden = isNodes || !swarm;
  byId("no-swarm").hidden = isNodes || !connection.liveAt || board.swarms.size > 0;
  byId("agent").hidden = !place.agent;
  drawSwarmList();
  drawAgentPanel();
  if (byId("swarm").hidden) return;
  drawSwarmHeader(swarm);
  for (const tab of byId("views").children) {
    tab.ariaCurrent = tab.dataset.view === view;
    byId(`${tab.dataset.view}-view`).hidden = tab.dataset.view !== view;
  }
  byId("find").hidden = view === "results";
  SWARM_VIEWS[view]();
  const open = board.rows.get(place.agent);
  if (view === "tree" && open && open !== revealedAgent) agentTree.reveal((revealedAgent = open));
}

function showPlace() {
  if (place.swarm !== board.swarm) {
    switchBoardTo(place.swarm);
    byId("find").value = "";
  }
  followAgent();
  draw();
  for (const poll of [pollBoard, pollTimeline, pollResults, pollNodes]) poll();
}

async function refreshPage() {
  const [hadTree, asked] = [Boolean(rootRow()), place.swarm];
  await watchConnection(refreshBoard(wantedSwarms()));
  const first = [...board.swarms.values()].find((swarm) => swarm.position === 0);
  const isGone = connection.isLive && asked && asked === place.swarm && !board.swarms.has(asked);
  if (isGone) toast("That swarm is not here. It may have been removed.", "paused");
  if (isGone || (!place.swarm && first)) goTo({ swarm: first?.id ?? null, agent: null, map: null }, { replaces: true });
  else if (!hadTree && rootRow()) showPlace();
  else draw();
}

function handleKey(event) {
  if (byId("confirm").open || event.ctrlKey || event.metaKey || event.altKey) return;
  const isTyping = event.target.matches("input, textarea, select");
  if (event.key === "Escape" && place.agent && event.target.type !== "search") closeAgent();
  if (event.key === "/" && !isTyping) {
    event.preventDefault();
    byId(place.view === "results" ? "find-rows" : "find").focus();
  }
  if (event.target === byId("find") && ["Enter", "ArrowDown"].includes(event.key)) {
    event.preventDefault();
    byId(place.view === "timeline" ? "scroller" : "tree").focus();
  }
}

readAddress();
switchBoardTo(place.swarm);
const pollBoard = repeat(refreshPage, BOARD_MILLISECONDS);
showPlace();

for (const tab of byId("views").children) tab.addEventListener("click", () => goTo({ view: tab.dataset.view }));
onClick("show-swarms", () => goTo({ view: "swarms", agent: null }));
onClick("show-nodes", () => goTo({ view: "nodes", agent: null }));
byId("find").addEventListener("input", draw);
addEventListener("keydown", handleKey);
addEventListener("hashchange", () => {
  readAddress();
  showPlace();
});
document.addEventListener("visibilitychange", showPlace);
