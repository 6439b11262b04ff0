"""Where GPU power is read: NVML, `nvidia-smi`, `amd-smi`, or a DCGM exporter."""

import asyncio
import csv
import importlib.util
import math
import shutil
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.model import Fetch

LOCAL = "local"
NVML_INTERVAL_S, INTERVAL_S = 0.2, 1.0
COMMANDS = {
    "nvidia-smi": ("--query-gpu=index,power.draw", "--format=csv,nounits"),
    "amd-smi": ("metric", "--power", "--csv"),
}
INDEX_COLUMNS = ("index", "gpu")
POWER_COLUMNS = ("power.draw [W]", "socket_power", "current_socket_power", "average_socket_power")
DCGM_POWER = ("DCGM_FI_DEV_POWER_USAGE{", "DCGM_FI_DEV_BOARD_POWER_WATTS{")  # Each has a former and a current name.
DCGM_ENERGY = ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{", "DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL{")
DCGM_RENEWS_S = 30.0  # by default
MOST_WATTS = 100_000  # DCGM and AMD's library write huge numbers for "unknown"
Watts = dict[str, float | None]
"""By GPU index. None for a GPU that is there and gave no reading."""


class MeterError(Exception):
    """A meter gave no reading at all."""


class Meter(NamedTuple):
    """One source of readings."""

    name: str
    interval_s: float
    read: Callable[[], Awaitable[Watts]]


def local_tool() -> str | None:
    if shutil.which("amd-smi") and not shutil.which("nvidia-smi"):
        return "amd-smi"
    if importlib.util.find_spec("pynvml"):
        return "nvml"
    return "nvidia-smi" if shutil.which("nvidia-smi") else None


def check_sources(sources: Sequence[str]) -> None:
    if local_tool() is None and not all("://" in source for source in sources):
        raise InputError(
            "--power: this host has no NVML (the extra `nvml`), nvidia-smi or amd-smi; name a DCGM exporter's URL"
        )


def open_meters(sources: Sequence[str], fetch: Fetch) -> list[Meter]:
    """`sources` are the values of `--power`."""
    meters = [Meter(url, INTERVAL_S, _Exporter(fetch, url).read) for url in sources if "://" in url]
    if local := [source for source in sources if "://" not in source]:
        tool = local_tool() or "nvidia-smi"

        async def read() -> Watts:
            watts = await (asyncio.to_thread(_read_nvml) if tool == "nvml" else _read_command(tool))
            return watts if LOCAL in local else {gpu: watts.get(gpu) for gpu in local}

        meters.append(Meter(tool, NVML_INTERVAL_S if tool == "nvml" else INTERVAL_S, read))
    return meters


def _read_nvml() -> Watts:
    import pynvml

    watts: Watts = {}
    try:
        pynvml.nvmlInit()  # only the first call does any work
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        raise MeterError(str(error)) from None
    for index in range(count):
        try:
            watts[str(index)] = _watts(pynvml.nvmlDeviceGetPowerUsage(pynvml.nvmlDeviceGetHandleByIndex(index)) / 1000)
        except pynvml.NVMLError:
            watts[str(index)] = None
    return watts


async def _read_command(tool: str) -> Watts:
    try:
        process = await asyncio.create_subprocess_exec(tool, *COMMANDS[tool], stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
    except OSError as error:
        raise MeterError(str(error.strerror)) from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    return read_table(output.decode(errors="replace"))


def read_table(text: str) -> Watts:
    """Either tool's CSV. `amd-smi` may print notices above it."""
    rows = [row for row in csv.reader(text.splitlines(), skipinitialspace=True) if row]
    for number, head in enumerate(rows):
        index, power = (
            [head.index(name) for name in names if name in head] for names in (INDEX_COLUMNS, POWER_COLUMNS)
        )
        if index and power:
            return {row[index[0]]: _watts(row[power[0]]) for row in rows[number + 1 :] if len(row) == len(head)}
    raise MeterError(text.strip().partition("\n")[0] or "it printed nothing")


class _Exporter:
    """A DCGM exporter serves the same page until it next asks the GPUs, which its energy counters give away."""

    def __init__(self, fetch: Fetch, url: str) -> None:
        self._fetch, self._url = fetch, url if url.endswith("/metrics") else f"{url}/metrics"
        self._energy: list[str] = []
        self._fresh_until_s = 0.0

    async def read(self) -> Watts:
        status, body = await self._fetch(self._url)
        page = body.decode(errors="replace")
        if status != 200:
            raise MeterError(page)
        energy = [line for line in page.splitlines() if line.startswith(DCGM_ENERGY)]
        if energy != self._energy:
            # The first page may be from before the load, so it stands for no later moment.
            self._fresh_until_s = monotonic() + (2 * DCGM_RENEWS_S if self._energy else 0)
            self._energy = energy
        elif energy and monotonic() > self._fresh_until_s:
            raise MeterError("the exporter's page has not been renewed; lower its --collect-interval")
        return read_dcgm_page(page)


def read_dcgm_page(page: str) -> Watts:
    """Each MIG instance and each pod of a GPU repeats the whole GPU's power."""
    from prometheus_client.parser import text_string_to_metric_families

    lines = "\n".join(line for line in page.splitlines() if line.startswith(DCGM_POWER))
    try:
        samples = [sample for family in text_string_to_metric_families(lines) for sample in family.samples]
    except ValueError:
        raise MeterError("its power readings cannot be read") from None
    return {sample.labels["gpu"]: _watts(sample.value) for sample in samples if "gpu" in sample.labels}


def _watts(reading: str | float) -> float | None:
    """A GPU that is on draws something, so 0 is no reading either."""
    try:
        watts = float(reading)
    except ValueError:  # N/A
        return None
    return watts if math.isfinite(watts) and 0 < watts < MOST_WATTS else None
