"""Turns a plan into any member's state machine, the coordinator's included."""

from lmsnet_coordinator.fusion import Fusion, NoSamples
from lmsnet_node.assembly import Assembly
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.protocols.lockstep import LockStep
from lmsnet_node.protocols.member import Member, Parts
from lmsnet_node.protocols.neighbourhood import Neighbourhood
from lmsnet_node.sources.samples import Source


class NetworkAssembly(Assembly):
    def member(self, node: NodeId, boot: int, now: float, source: Source | None = None) -> Member:
        if node != COORDINATOR:
            return super().member(node, boot, now, source)
        plan = self.plan
        learner = self.learner(node, blended=False)
        by_sensor = {sensor: self.learner(sensor, blended=False) for sensor in plan.layout.nodes}
        parts = Parts(plan, node, boot, learner, NoSamples(self.trials, plan.model.taps), self.channel(node))
        return LockStep(parts, Fusion(learner, Neighbourhood(plan, node), plan, by_sensor), now)
