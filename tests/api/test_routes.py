import json
import re
from pathlib import Path

import httpx

from shoal.cluster.gateway import Gateway
from shoal.runtime.home import Home
from tests.support.model import KEY

PAGE = Path(__file__).parents[2] / "docs/routes.md"


async def test_the_page_lists_exactly_the_routes_that_are_served():
    routes = Gateway(None, None, None, None).application(None).router.routes()
    served = {f"{route.method} {route.resource.canonical}" for route in routes if route.method != "HEAD"}
    assert served == set(re.findall(r"`([A-Z]+ /v\d+/[\w/-]+)`", PAGE.read_text())), f"bring {PAGE} up to date"


def test_a_client_that_knows_only_the_page_runs_a_map(shoal, model):
    transport = httpx.HTTPTransport(uds=str(Home(shoal.home).socket))
    with httpx.Client(transport=transport, base_url="http://shoal/v1/", timeout=60) as http:
        swarm = {
            "id": "00a9100a91",
            "directory": str(shoal.project),
            "settings": {"model": "compatible/scripted", "base_url": model.url, "context_window": 200_000},
            "caller": {"keys": {model.url: KEY}, "environment": {}},
        }
        root = {"agent": http.post("swarms", json=swarm).raise_for_status().json()["path"]}
        owes = {"key": "n", "definition": {"kind": "json", "inline": '{"json_schema": {"type": "integer"}}'}}
        body = {"prompt": model.script("rlm.finish(len(context))"), "owes": owes}
        wrong = http.post("agent/map", params=root, json=body | {"items": [{"kind": "text"}]})
        assert (wrong.status_code, wrong.json()["error"]["type"]) == (400, "UsageError")
        for _ in range(2):
            http.post("agent/map", params=root, json=body | {"items": [{"kind": "text", "inline": "abc"}]})

        def stream(cursor):
            lines = http.get("agent/map", params=root | {"cursor": cursor}).text.split("\n\n")[:-1]
            return [item for line in lines if (item := json.loads(line[6:]))["kind"] != "progress"]

        result, ending, end = stream(0)
        assert (result["index"], result["value"]["inline"], ending["outcome"]) == (0, "3", "done")
        assert stream(result["cursor"]) == [ending, end] and len(model.seen) == 1
