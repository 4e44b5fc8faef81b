"""Several people use one real daemon, through TLS."""

import contextlib
import http.client
import json
import ssl

import pytest
import trustme

from shoal.runtime.protocol import routes
from tests.support import seaweed
from tests.support.model import ScriptedModel, echo
from tests.support.shoal import Shoal, until

pytestmark = pytest.mark.slow

PRINT_SECRETS = "import os; print([value for name, value in os.environ.items() if name.startswith('SECRET')])"


class Team:
    """A daemon on `head`, and laptops whose accounts are all named ubuntu."""

    def __init__(self, folder, model, stack):
        self.folder, self.model, self.stack = folder, model, stack
        (self.port,) = seaweed.free_ports(1)
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(folder / "gateway.pem")
        self.head = self.new_head("head")
        self.head("up")

    def new_head(self, home):
        head = self.stack.enter_context(self._machine(home))
        head.env |= {"SHOAL_STORE": str(self.folder / "store"), "SHOAL_GATEWAY_PORT": str(self.port)}
        head.env |= dict.fromkeys(["SHOAL_GATEWAY_CERT", "SHOAL_GATEWAY_KEY"], str(self.folder / "gateway.pem"))
        return head

    def _machine(self, name):
        machine = Shoal(self.folder / name, self.folder / f"{name}-project", self.model)
        machine.env |= {"USER": "ubuntu", "SHOAL_API_KEY": f"sk-key-of-{name}", f"SECRET_{name}": f"secret-of-{name}"}
        self.model.keys.add(machine.env["SHOAL_API_KEY"])
        return machine

    def token(self, name, kind="person"):
        return self.head("token", "create", name, "--kind", kind).stdout.strip()

    def laptop(self, name, token):
        laptop = self._machine(name)
        laptop.env |= {"SHOAL_GATEWAY": f"https://localhost:{self.port}", "SHOAL_TOKEN": token}
        laptop.env["SHOAL_GATEWAY_CA"] = str(self.folder / "ca.pem")
        return laptop

    @contextlib.contextmanager
    def open(self, token, method, path, body=None):
        tls = ssl.create_default_context(cafile=self.folder / "ca.pem")
        connection = http.client.HTTPSConnection("localhost", self.port, timeout=60, context=tls)
        with contextlib.closing(connection):
            connection.request(method, path, body and json.dumps(body), {"authorization": f"Bearer {token}"})
            yield connection.getresponse()

    def status_of(self, *request):
        with self.open(*request) as response:
            return response.status

    def keys_used_for(self, prompt):
        return {request.key for request in self.model.requests(prompt)}

    def start_blocked(self, person, name):
        """Start a swarm whose first cell waits for the file `go-NAME`, and whose second prints its secrets."""
        started, go = self.folder / f"started-{name}", self.folder / f"go-{name}"
        wait = f"import os, time\nopen({str(started)!r}, 'w')\nwhile not os.path.exists({str(go)!r}): time.sleep(0.05)"
        prompt = self.model.script(wait, PRINT_SECRETS, echo)
        person("run", prompt, "--name", name, "--detach")
        until(started.exists, "the first cell")
        return prompt


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with ScriptedModel() as model, contextlib.ExitStack() as stack:
        yield Team(tmp_path_factory.mktemp("team"), model, stack)


def listed(person):
    return {row["path"]: row for row in json.loads(person("ls", "--json").stdout)}


def test_secrets_never_cross_through_a_crash_with_personal_tokens_or_the_shared_one(team):
    shared = (team.head.home / "cluster-token").read_text()
    tokens = {
        "analyst": team.token("analyst"),
        "reviewer": team.token("reviewer"),
        "tester": shared,
        "operator": shared,
    }
    people = {name: team.laptop(name, token) for name, token in tokens.items()}
    prompts = {name: team.start_blocked(person, name) for name, person in people.items()}
    prompts["left"] = team.start_blocked(people["tester"], "left")
    people["tester"]("stop", "left")
    team.head.kill_all()
    team.head = team.new_head("new-head")
    team.head.env["SHOAL_TOKEN"] = shared
    assert "resumed" not in team.head("up", "--take-over").stderr
    reason = team.head.agents()["analyst"]["reason"]
    assert "run `shoal up` with" in reason and "as its owner, analyst; an administrator's `shoal resume`" in reason
    assert "resumed" not in people["analyst"]("status").stderr

    people["operator"]("send", "tester", "A message from someone else brings no keys.")
    for name in ("operator", "reviewer", "tester", "analyst"):
        # The operator's message has resumed the operator's own swarm.
        assert team.head.agents()[name]["outcome"] == "paused" or name == "operator"
        if name == "analyst":
            assert "resumed analyst" in people[name]("up").stderr
        assert people[name]("wait", name).stdout.strip() == f"['secret-of-{name}']"
        assert team.keys_used_for(prompts[name]) == {f"sk-key-of-{name}"}

    keyless = team.laptop("keyless", shared)
    del keyless.env["SHOAL_BASE_URL"]
    assert "to take it over you need a key" in keyless.refusal("resume", "left")
    taken = people["operator"]("resume", "left")
    assert "you (ubuntu@" in taken.stderr and taken.stdout.strip() == "['secret-of-operator']"
    rows = listed(team.head)
    assert rows["left"]["owner"] == rows["operator"]["owner"] != rows["tester"]["owner"]
    # The tester's secrets are not added.
    assert people["tester"]("py", "left", PRINT_SECRETS).stdout.strip() == "['secret-of-operator']"
    stored = b"".join(file.read_bytes() for file in (team.folder / "store").rglob("*") if file.is_file())
    assert not any(secret.encode() in stored for secret in ("sk-key-of-", *tokens.values()))


def test_a_person_reaches_nothing_of_anothers(team):
    author, token = team.laptop("author", team.token("author")), team.token("outsider")
    outsider = team.laptop("outsider", token)
    made = "rlm.harness.create('memory', 'plan', 'of author'); await rlm.cache.put({'k': 1}); rlm.finish('x' * 5000)"
    author("run", team.model.script(made), "--name", "authors-swarm")
    author("schedule", "add", "authors-swarm", "Later.", "--cron", "0 9 1 1 *")
    swarm = listed(author)["authors-swarm"]["id"]
    with team.open(author.env["SHOAL_TOKEN"], "GET", "/v1/agent/watch?agent=authors-swarm") as stream:
        blob = json.loads(stream.readline()[6:])["result"]["value"]["blob"]
    with team.open(author.env["SHOAL_TOKEN"], "GET", "/v1/timers") as response:
        (timer,) = json.load(response)

    for route in vars(routes).values():
        if isinstance(route, routes.Route | routes.StreamRoute):
            for agent in ("authors-swarm", swarm):
                status = team.status_of(token, getattr(route, "method", "GET"), f"/v1/{route.path}?agent={agent}")
                assert status == (403 if route.access == "admin" else 404), route.path
    for method, path, body in [
        *(("GET", path, None) for path in ("agents", "usage", "timers", "conversations", "status", "questions")),
        ("POST", "board", {"cursors": {swarm: ""}}),
        ("DELETE", f"timer?id={timer['id']}", None),
    ]:
        with team.open(token, method, f"/v1/{path}", body) as response:
            text = response.read().decode()
            assert (
                response.status == 200 and "authors-swarm" not in text and swarm not in text and "true}" not in text
            ), path
    stolen = {"kind": "text", "blob": blob}
    new = {"id": "0" * 10, "directory": "/", "caller": {"keys": {}, "environment": {}}}
    new["settings"] = {"model": "compatible/scripted", "base_url": team.model.url}
    assert team.status_of(token, "GET", f"/v1/values?blob={blob}") == 403
    assert team.status_of(token, "POST", "/v1/swarms", new | {"context": stolen}) == 403
    assert team.status_of(token, "POST", "/v1/swarms", new | {"id": swarm}) == 400
    assert team.status_of(token, "POST", "/v1/swarms", new | {"name": swarm}) == 200
    assert team.status_of(token, "POST", "/v1/harness/entries", {"where": {"swarm": "authors-swarm"}}) == 404
    assert team.status_of(token, "POST", f"/v1/board/stop-map?map={swarm}-item") == 404
    assert author("py", swarm, PRINT_SECRETS).stdout.strip() == "['secret-of-author']"

    outsider.project = author.project
    outsider("harness", "create", "memory", "hint", "of outsider", "--scope", "user")
    look = "print([entry.title for entry in rlm.harness.list('memory')], await rlm.cache.get(['k']))"
    assert (
        outsider.cell(look) == "['hint'] {}"
        and author("py", "authors-swarm", look).stdout.strip() == "['plan'] {'k': 1}"
    )
    assert "hint" not in team.head("harness", "list").stdout
    scraper = team.token("prometheus", "metrics")
    assert team.status_of(scraper, "GET", "/v1/status") == team.status_of(token, "GET", "/metrics") == 403


def test_revoking_ends_streams_and_takes_back_the_keys(team):
    first, second = team.token("leaver"), team.token("leaver")
    leaver = team.laptop("leaver", first)
    prompt = team.start_blocked(leaver, "leavers-swarm")
    team.head("pause", "leavers-swarm")
    assert "that user's keys and environment, not yours" in team.head("resume", "leavers-swarm", "--detach").stderr
    older = next(one for one in json.loads(team.head("token", "list", "--json").stdout) if one["name"] == "leaver")
    with team.open(first, "GET", "/v1/agent/follow?agent=leavers-swarm") as stream:
        stream.readline()
        assert "paused" not in team.head("token", "revoke", older["id"]).stderr
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            stream.read()
    assert "has been revoked" in leaver.refusal("ls") and team.status_of(second, "GET", "/v1/agents") == 200

    assert "paused leavers-swarm" in team.head("token", "revoke", "leaver").stderr
    assert (row := team.head.agents()["leavers-swarm"])["outcome"] == "paused" and row["kernel_pid"] is None
    third = team.token("leaver")
    with team.open(third, "GET", "/v1/agent/follow?agent=leavers-swarm") as stream:
        assert team.head("resume", "leavers-swarm").stdout.strip() == f"['secret-of-{team.head.home.name}']"
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            stream.read()
    assert team.status_of(third, "GET", "/v1/agent/log?agent=leavers-swarm") == 404
    assert team.model.requests(prompt)[-1].key == team.head.env["SHOAL_API_KEY"]


def test_the_client_checks_the_certificate(team):
    laptop = team.laptop("visitor", "any")
    laptop.env["SHOAL_GATEWAY"] = f"https://127.0.0.1:{team.port}"
    assert "mismatch" in laptop.refusal("ls")
    laptop.env |= {"SHOAL_GATEWAY": f"https://localhost:{team.port}", "SHOAL_GATEWAY_CA": ""}
    assert "SHOAL_GATEWAY_CA" in laptop.refusal("ls")


def test_a_laptop_is_told_about_a_missing_token_a_wrong_scheme_and_what_down_stops(team):
    laptop = team.laptop("newcomer", "")
    assert "needs a token, and got none" in laptop.refusal("ls")
    said = laptop("down").stderr
    assert "no daemon is running on this machine" in said and "run it on the head" in said
    assert team.head.status()["pid"]
    laptop.env["SHOAL_GATEWAY"] = f"http://localhost:{team.port}"
    advice = f"if it has a certificate, use https://localhost:{team.port}"
    assert advice in laptop.refusal("ls", code=1)
    assert advice in laptop("status").stdout
