"""Whose credentials a swarm accepts, on a virtual clock."""

import asyncio

from shoal.runtime.base.values import Value
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.identity import Identity
from shoal.runtime.protocol.messages import Task
from shoal.runtime.supervisor import registry
from shoal.runtime.workspace.copies import cache_name
from shoal.runtime.workspace.exec_policy import ExecPolicy
from tests.simulation import clock
from tests.support.swarms import swarm_config
from tests.support.virtual_swarms import VirtualSwarms


def credentials_of(user):
    return Credentials({}, {"SECRET": f"{user}"}, user=user)


class OwnedSwarm(VirtualSwarms):
    """One swarm that works for a minute. `users_seen` has the user of the credentials of each load."""

    def __init__(self):
        super().__init__(lambda _: asyncio.sleep(60, 1))
        self.users_seen, run_agent = [], self.cluster.run_agent

        def record(lease, worker):
            self.users_seen.append(lease.credentials.user)
            return run_agent(lease, worker)

        self.cluster.run_agent = record

    async def create(self, owner):
        await self.users.create_swarm(
            "1", "s1", swarm_config(), Task(prompt=Value.of_text("go")), credentials_of(owner)
        )
        await asyncio.sleep(5)

    async def crash(self):
        self.cluster.kill_all()
        await asyncio.sleep(5)

    async def offer(self, identity):
        return await self.users.offer_credentials(identity, credentials_of(identity.name))


def test_only_the_owners_credentials_resume_a_swarm():
    async def main():
        swarm = OwnedSwarm()
        await swarm.create("analyst")
        await swarm.crash()
        assert await swarm.offer(Identity("reviewer", is_local=True)) == {}
        await swarm.users.grant_credentials("1", credentials_of("reviewer"))
        await swarm.users.resume("s1", {})
        assert (await swarm.end()).pause.cause.code == "credentials"
        assert await swarm.offer(Identity("analyst", "person")) == {"1": "s1"}
        assert await swarm.result() == 1 and swarm.users_seen == ["analyst", "analyst"]

    clock.run(main)


def test_a_swarm_with_no_owner_goes_to_the_first_local_user_and_stays_theirs():
    async def main():
        swarm = OwnedSwarm()
        await swarm.create(None)
        await swarm.crash()
        assert await swarm.offer(Identity("remote")) == {}
        assert await swarm.offer(Identity("analyst", is_local=True)) == {"1": "s1"}
        await swarm.crash()
        assert await swarm.offer(Identity("reviewer", is_local=True)) == {}
        assert (await swarm.rows())["s1"]["owner"] == "analyst"

    clock.run(main)


def test_a_new_owner_finds_no_agent_with_the_old_keys_and_a_crash_cannot_undo_the_change():
    async def main():
        swarm = OwnedSwarm()
        await swarm.create("analyst")
        await swarm.users.change_owner("1", "reviewer")
        assert (await swarm.rows())["s1"]["pid"] is None and await swarm.offer(Identity("analyst")) == {}
        log = swarm.cluster.supervisor._swarms.log
        log.append(
            registry.SwarmOwnerChanged(swarm="1", owner="analyst")
        )  # as if only the swarm's log had been written
        await log.flush()
        await swarm.crash()
        assert await swarm.offer(Identity("reviewer")) and (await swarm.rows())["s1"]["owner"] == "reviewer"
        assert await swarm.result() == 1 and swarm.users_seen == ["analyst", "reviewer"]

    clock.run(main)


def test_users_share_no_copy_that_was_set_up_with_an_environment():
    assert cache_name("tree", ExecPolicy({}, user="analyst")) != cache_name("tree", ExecPolicy({}, user="reviewer"))
