// Show the results of one of the swarm's maps, and fetch them again when more of its items have ended.

const RESULTS_MILLISECONDS = 2000;
const MAX_MAPS_LISTED = 500;

let shownResults = { map: null, state: null };
const resultTable = { rows: new Map(), cursor: "" };

function mapRows() {
  return [...board.rows.values()].filter((row) => row.items);
}

function chosenMap() {
  const chosen = board.rows.get(place.map);
  return chosen?.items ? chosen : mapRows()[0];
}

function drawResultsView() {
  const map = chosenMap();
  const listed = [...new Set([...mapRows().slice(0, MAX_MAPS_LISTED), map])].filter(Boolean);
  drawIfChanged(byId("maps"), listed.map((row) => [row.id, row.path]), () => listed.map((row) => new Option(escapeControls(`${row.path}[]`), row.id)));
  byId("maps").value = map?.id;
  byId("maps").hidden = !map;
  byId("map").hidden = !map || shownResults.map !== map;
  byId("stop-map").hidden = !map || !isUnfinished(map);
  setText(byId("results-note"), !map ? "This swarm has no map." : byId("map").hidden ? "Reading the results…" : "");
}

function openAgentAt(path) {
  const row = [...board.rows.values()].find((row) => row.path === path && !row.items);
  if (row) openRow(row);
}

// The rows of a map of asks end within its items, so its tokens are watched too.
async function refreshResults() {
  const map = place.view === "results" && !document.hidden && connection.isLive && chosenMap();
  const state = map && JSON.stringify([map.items, map.tokens]);
  if (!map || (shownResults.map === map && shownResults.state === state && shownResults.isFinal)) return;
  const started = map.children.findLastIndex((item) => item.state !== "queued") + 1;
  const request = { agent: map.above.id, map_id: map.id, started, total: map.children.length, cursor: resultTable.cursor };
  const summary = await call("map_results", request).catch(showViewError);
  if (!summary || map !== chosenMap()) return;
  if (summary.rows) {
    resultTable.cursor = summary.rows.cursor;
    applyChanges(resultTable.rows, summary.rows);
  }
  summary.rows = [...resultTable.rows.values()].map(({ row }) => row).sort((one, other) => one.index - other.index);
  // The swarm's log can be a moment behind its rows, so the results are fetched twice after their last change.
  shownResults = { map, state, isFinal: shownResults.map === map && shownResults.state === state };
  drawMap(summary, map.above.state === "idle" && map.above.path, openAgentAt);
  drawResultsView();
}

const pollResults = repeat(refreshResults, RESULTS_MILLISECONDS);
byId("maps").addEventListener("change", () => goTo({ map: byId("maps").value }));
onClick("stop-map", (control) => stopMap(control, chosenMap()));
