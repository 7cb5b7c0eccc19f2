"""What a launched process does: one life of one member of a job."""

import sys

import numpy as np

from lmsnet_coordinator.build import NetworkAssembly
from lmsnet_deploy.control_files import ControlFileWatcher
from lmsnet_deploy.folder import SAMPLES, Job
from lmsnet_node.errors import BadInput
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.plugins.loading import CODE
from lmsnet_node.runtime import files
from lmsnet_node.runtime.addresses import Wiring
from lmsnet_node.runtime.process import EXIT_STATUS, NodeProcess, run_process
from lmsnet_node.runtime.resuming import Resume, inheritance_of
from lmsnet_node.settings import Plan
from lmsnet_node.sources.recorded import Recorded

EXIT_DISK_FULL = 3  # it cannot write that down anywhere


def refusal_file(job: Job, member: NodeId) -> str:
    return f"{job.member(member).name}.refusal"


def run_member(job: Job, plan: Plan, member: NodeId, wiring: Wiring) -> int:
    """Returns the exit status."""
    folder = job.member(member)
    is_restart = bool(files.boots(folder))
    builder = NetworkAssembly(plan.for_restart() if is_restart else plan, job.root / CODE)
    if plan.users_classes:
        np.random.seed()  # or all that were forked from one launcher would draw the same
    source = None
    if plan.signal is None and member != COORDINATOR:
        source = Recorded.read(job.root / SAMPLES, member, plan)
    try:
        inheritance = inheritance_of(folder, plan, Resume.ALWAYS if is_restart else Resume.UNASKED)
        life = NodeProcess(builder, member, wiring, inheritance, source)
        return EXIT_STATUS[run_process(life, ControlFileWatcher(job, plan, member, life)).kind]
    except BadInput as error:
        files.write_whole(job.control / refusal_file(job, member), str(error))
        print(error, file=sys.stderr)
        return EXIT_STATUS["refused"]
    except OSError as error:
        if error.errno not in files.DISK_FULL:
            raise
        return EXIT_DISK_FULL
