// Show one agent beside the views: its state, its controls, its transcript and a box for sending it a message.

let transcript = null;
// The message being written to each agent. Its `request` id lets the daemon ignore a second copy of it.
const unsentMessages = new Map();

function replaceTranscript(agent, last) {
  transcript?.stop();
  transcript = agent ? new Transcript(agent, last, drawAgentPanel) : null;
}

// A hidden tab follows nothing, which spares the daemon and leaves the browser's few connections to other tabs.
function followAgent() {
  if ((transcript?.agent ?? null) !== place.agent) {
    replaceTranscript(place.agent, FIRST_EVENTS);
    byId("message").value = unsentMessages.get(place.agent)?.text ?? "";
  }
  if (document.hidden) transcript?.stop();
  else transcript?.follow();
}

function describeActivity(row) {
  const { progress, error } = transcript;
  if (error) return ["failed", `Cannot follow this agent: ${error}`];
  if (!progress || !row) return ["idle", "Reading the log…"];
  if (row.state === "running") return ["running", progress.waiting ?? { model: "The model is replying", cell: "A cell is running" }[progress.activity] ?? "Working"];
  const reason = row.state === "asking" ? "" : (row.state === "waiting" && progress.waiting) || row.doing;
  return [row.state, reason || (row.state === "queued" ? "Queued" : "")];
}

function drawAgentPanel() {
  drawQuestions(transcript?.progress?.questions ?? []);
  if (!transcript) return;
  const row = board.rows.get(place.agent);
  setText(byId("agent-path"), row?.path ?? place.agent);
  setBadge(byId("agent-state"), row?.state ?? "loading");
  const facts = row ? [transcript.progress?.model, spending(row), timeTaken(row), row.node && `node ${row.node}`] : [];
  setText(byId("agent-facts"), facts.filter(Boolean).join(" · "));
  byId("stop-agent").hidden = !row || !isUnfinished(row);
  byId("resume-agent").hidden = !["stopped", "failed"].includes(row?.state);
  const [state, text] = describeActivity(row);
  Object.assign(byId("activity"), { hidden: !text, className: `small state dotted ${state}` });
  setText(byId("activity"), text);
}

function closeAgent() {
  goTo({ agent: null });
  byId(place.view === "timeline" ? "scroller" : "tree").focus();
}

async function sendMessage() {
  const agent = place.agent;
  const message = unsentMessages.get(agent);
  if (!message?.text.trim() || !(await act(byId("composer"), "send", { agent, ...message }, "Sent. The agent reads it at its next step."))) return;
  if (unsentMessages.get(agent) !== message) return;
  unsentMessages.delete(agent);
  if (agent === place.agent) byId("message").value = "";
}

byId("message").addEventListener("input", () => unsentMessages.set(place.agent, { text: byId("message").value, request: crypto.randomUUID() }));
byId("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  sendMessage();
});
byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  sendMessage();
});
onClick("earlier", () => {
  replaceTranscript(place.agent, Math.min(4 * transcript.last, MAX_EVENTS_BACK));
  transcript.keepsPosition = true;
  followAgent();
});
onClick("close-agent", closeAgent);
onClick("stop-agent", (control) => stopAgent(control, board.rows.get(place.agent)));
onClick("resume-agent", (control) => resumeAgent(control, board.rows.get(place.agent)));
