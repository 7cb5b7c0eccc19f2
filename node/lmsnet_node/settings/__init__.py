"""What a node is told. These dataclasses are also the tables of the experiment file."""

from lmsnet_node.faults.kinds import Fault
from lmsnet_node.graph import Layout, Motion
from lmsnet_node.settings.data import Data
from lmsnet_node.settings.method import Method
from lmsnet_node.settings.plan import Model, Plan
from lmsnet_node.settings.run import Run
from lmsnet_node.settings.signal import Signal

__all__ = ["Data", "Fault", "Layout", "Method", "Model", "Motion", "Plan", "Run", "Signal"]
