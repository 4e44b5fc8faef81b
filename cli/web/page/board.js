// Hold the list of swarms and the tree of the swarm that is shown, and apply the changes that the server sends.

const UNFINISHED = ["asking", "running", "waiting", "queued", "paused"];

const board = {
  swarms: new Map(),
  swarmsCursor: "",
  // The id of the swarm that `rows` belong to. Its root has the same id.
  swarm: null,
  rows: new Map(),
  treeCursor: "",
  older: 0,
  user: null,
  now: 0,
};

// Update the rows in place, so that folds and cursors keep pointing at them. Return the ones that changed.
function applyChanges(rows, { whole, fields, rows: changed }) {
  const earlier = new Map(whole ? rows : []);
  if (whole) rows.clear();
  return changed.map((values) => {
    const row = rows.get(values[0]) ?? earlier.get(values[0]) ?? {};
    fields.forEach((field, index) => (row[field] = values[index]));
    rows.set(row.id, row);
    return row;
  });
}

function applyTreeChanges(changes) {
  board.treeCursor = changes.cursor;
  for (const row of applyChanges(board.rows, changes)) {
    row.version = (row.version ?? 0) + 1;
    if (row.children && !changes.whole) continue;
    const above = board.rows.get(row.above_id);
    Object.assign(row, { above, children: [], depth: above ? above.depth + 1 : 0, spans: row.spans ?? [] });
    above?.children.push(row);
  }
}

function switchBoardTo(swarm) {
  Object.assign(board, { swarm, rows: new Map(), treeCursor: "" });
}

// A finished swarm is listed as "loading" until it is among those `wanted`.
async function refreshBoard(wanted) {
  const { swarm, rows } = board;
  const answer = await call("board", { swarm, wanted, swarms_cursor: board.swarmsCursor, tree_cursor: board.treeCursor });
  Object.assign(board, { now: answer.now, older: answer.older, user: answer.user });
  if (answer.swarms) {
    board.swarmsCursor = answer.swarms.cursor;
    applyChanges(board.swarms, answer.swarms);
  }
  if (answer.tree && rows === board.rows) applyTreeChanges(answer.tree);
  return answer.trouble;
}

function rootRow() {
  return board.rows.get(board.swarm);
}

function isUnfinished(row) {
  return row.unfinished > 0;
}
