"""A fleet for a supervisor that runs no agents."""


class EmptyFleet:
    autoscaler = None

    async def nodes(self):
        return []

    async def surviving_workers(self, generation):
        return []

    async def remove_folders(self, swarms):
        pass
