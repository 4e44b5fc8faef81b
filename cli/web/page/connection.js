// Say whether the page is live, and if it is not, why.

const SLOW_ANSWER_MILLISECONDS = 6000;

const connection = { isLive: false, liveAt: null };

function describeLoss(error) {
  const since = connection.liveAt ? ` What you see is from ${connection.liveAt.toLocaleTimeString()}.` : "";
  return {
    WrongToken: "This tab does not have the token. Open the address that shoal web printed.",
    NoServer: `Cannot reach shoal web. It has ended, or the tunnel to it is down. Trying again.${since}`,
    Unreachable: `Lost the daemon. Trying again.${since}`,
    Slow: `Waiting for the daemon to answer.${since}`,
  }[error.type] ?? `${error.message}. Trying again.${since}`;
}

// `trouble` is what a daemon that does answer is waiting for, such as its store.
function showConnection(error, trouble) {
  connection.isLive = !error;
  if (!error) connection.liveAt = new Date();
  document.body.classList.toggle("is-stale", Boolean(error));
  byId("status").className = `small ${error ? "failed" : trouble ? "paused" : "done"}`;
  setText(byId("status"), error ? "Not connected" : "Live");
  byId("connection").hidden = !error && !trouble;
  byId("connection").className = error ? "failed" : "paused";
  setText(byId("connection").firstElementChild, error ? describeLoss(error) : (trouble ?? ""));
  byId("start-daemon").hidden = error?.type !== "Unreachable";
}

async function watchConnection(request) {
  const timer = setTimeout(() => showConnection(failure("Slow")), SLOW_ANSWER_MILLISECONDS);
  await request.then((trouble) => showConnection(null, trouble), showConnection);
  clearTimeout(timer);
}
