"""What a node is told. These dataclasses are also the tables of the experiment file."""

from lmsnet_node.settings.data import Data
from lmsnet_node.settings.fault import Fault
from lmsnet_node.settings.method import Method
from lmsnet_node.settings.plan import Layout, Model, Motion, Plan
from lmsnet_node.settings.run import Run
from lmsnet_node.settings.signal import Signal

__all__ = ["Data", "Fault", "Layout", "Method", "Model", "Motion", "Plan", "Run", "Signal"]
