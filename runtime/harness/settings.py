"""What a swarm keeps about its harness."""

from shoal.runtime.frozen import Frozen


class HarnessSettings(Frozen):
    auto_refine: bool = False
