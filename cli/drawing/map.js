// Draw a map's prompt, its counts, the spread of its fields and its failures.

function percent(part, whole) {
  const share = (100 * part) / whole;
  return share > 0 && share < 1 ? "<1%" : `${Math.round(share)}%`;
}

function drawSpread(spread) {
  const most = Math.max(...spread.bars.map(([, count]) => count));
  const line = (label, count, width) => {
    const name = element("span", "value", label || "(empty)");
    name.title = name.textContent;
    const amount = element("span", "amount", formatNumber(count), element("span", "faint share", percent(count, spread.total)));
    return element("div", "line", name, meter([["kind-model", width]], most), amount);
  };
  const short = (number) => number.toLocaleString("en-US", Math.abs(number) < 1 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 2 });
  const { numbers } = spread;
  const about = numbers
    ? `${short(numbers.min)} to ${short(numbers.max)}, mean ${short(numbers.mean)}`
    : `${spread.is_partial ? "over " : ""}${pluralize(spread.distinct, "different value")}`;
  const rest = spread.total - sum(spread.bars.map(([, count]) => count));
  return element(
    "div",
    "spread",
    element("h3", "", spread.name, " ", element("span", "faint small", about)),
    ...spread.bars.map(([label, count]) => line(label, count, count)),
    rest && line("(all others)", rest, 0),
    spread.is_partial && !numbers && element("p", "faint small", `Only the first ${formatNumber(spread.distinct)} different values were counted.`),
  );
}

function drawCauses(causes) {
  byId("causes").hidden = !causes.length;
  byId("causes").lastChild.replaceChildren();
  appendInPages(byId("causes").lastChild, causes, 5, (cause) => {
    const title = element("p", "", element("b", "", cause.cause.replaceAll("_", " ")), element("span", "faint", ` · first in row ${cause.first}`));
    const text = element("div", "", title, element("p", "cause", cause.example));
    return element("div", "failure", element("b", "", `${formatNumber(cause.count)}×`), text);
  }, (rest) => pluralize(rest.length, "more cause"));
}

// `name` is the map's name in commands, if it has one. Call this again to show newer results.
function drawMap(map, name, openAgent) {
  const { done, failed, unfinished, cached } = map.counts;
  const total = done + failed + unfinished;
  byId("map-counts").replaceChildren(
    figure(formatNumber(total), total === 1 ? "row" : "rows"),
    ...[["done", done, "done"], ["failed", failed, "failed"], ["queued", unfinished, "unfinished"], ["idle", cached, "from the cache"]]
      .filter(([, count]) => count)
      .map(([state, count, text]) => badge(state, `${formatNumber(count)} ${text}`)),
  );
  byId("map-notice").hidden = !map.notice;
  setText(byId("map-notice"), map.notice ? `${map.notice}.` : "");
  setText(byId("prompt").lastChild, map.prompt);
  byId("spreads").hidden = !map.spreads.length;
  byId("spreads").lastChild.replaceChildren(...map.spreads.map(drawSpread));
  drawCauses(map.causes);
  mapTable.show(map, total, name, openAgent);
}
