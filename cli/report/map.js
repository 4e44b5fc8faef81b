// Show the map that the report is about.

byId("map").hidden = false;
drawMap(report.map, report.path);
// A map whose rows all came from the cache has no swarm.
if (!rows.length) for (const id of ["timeline", "critical", "costs"]) byId(id).hidden = true;
