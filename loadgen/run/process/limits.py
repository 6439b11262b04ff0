"""What the machine allows: open files, local ports and cores."""

import contextlib
import math
import os
import resource
from pathlib import Path

from loadgen.base.errors import InputError
from loadgen.plan.options import Plan

LANES_PER_PROCESS = 256
SPARE_FILES = 64
STREAMS_PER_LANE = 1.25  # at the least: subagents run beside their root
MOST_FILES = 1 << 20


def raise_file_limit(lanes: int = 0) -> None:
    """As far as allowed, since the number of subagents is not known ahead."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (MOST_FILES if hard == resource.RLIM_INFINITY else hard, 10_240):
        with contextlib.suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
    needed = math.ceil(lanes * STREAMS_PER_LANE) + SPARE_FILES
    if 0 <= soft < needed:
        raise InputError(
            f"{lanes} lanes in one process need {needed} open files, but the hard limit is {soft}; "
            "raise it (ulimit -Hn) or give more --procs"
        )


def check_ports(lanes: int) -> None:
    try:
        low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    except (OSError, ValueError):
        return
    if lanes * STREAMS_PER_LANE > high - low:
        raise InputError(
            f"{lanes} lanes need more than this host's {high - low} local ports; "
            "widen net.ipv4.ip_local_port_range, or use more nodes with srun"
        )


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # a container's quota
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def processes_for(plan: Plan, lanes: int) -> int:
    """By default one core is left to the coordinator and the scraper."""
    return min(lanes, plan.procs or max(1, min(math.ceil(lanes / LANES_PER_PROCESS), usable_cores() - 1)))
