"""Turns a plan into any member, the coordinator included."""

from collections.abc import Sequence

from lmsnet_coordinator.fusion import Fusion, NoSamples
from lmsnet_coordinator.step_gate import StepGate
from lmsnet_node.build import Builder
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.round.runner import RoundRunner
from lmsnet_node.sources.samples import Source


class NetworkAssembly(Builder):
    def source(self, node: NodeId) -> Source:
        return NoSamples(self.trials, self.plan.model.taps) if node == COORDINATOR else super().source(node)

    def runner(self, nodes: Sequence[NodeId]) -> RoundRunner:
        if COORDINATOR not in nodes:
            return super().runner(nodes)
        by_sensor = {sensor: self.learner([sensor], blended=False) for sensor in self.plan.layout.nodes}
        own, method = self.learner(nodes, blended=False), self.plan.method
        gate = own.gate = StepGate(self.trials) if method.guard and not method.filter_class.shares_moments else None
        runner = self._at_work(Fusion(self.plan, by_sensor, gate), own, nodes)
        runner.sensors_learners = by_sensor
        return runner
