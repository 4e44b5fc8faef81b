// Draw one entry of a transcript.

function drawEntry([at, title, text]) {
  if (title === "gap") return element("p", "gap faint small", text);
  const time = at && element("time", "", new Date(at * 1000).toLocaleTimeString());
  const isCode = ["cell", "user's cell", "output", "gate", "result"].includes(title);
  const entry = element("div", "entry", element("h3", "", title, time), element(isCode ? "pre" : "p", "", text));
  entry.dataset.title = title;
  return entry;
}
