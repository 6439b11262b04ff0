"""An srt-slurm or InferenceX job's environment, as loadgen's options. Each is kept with where it came from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.engines.discovery import from_environment
from loadgen.engines.power import LOCAL, local_tool
from loadgen.inferencex import flags
from loadgen.inferencex.job_shape import job_shape
from loadgen.plan import values as v
from loadgen.plan.declare import declarations, flag, read_option
from loadgen.plan.options import DRAIN_POLL_S, DRAIN_TIMEOUT_S, MAX_LANES, Plan

VARIABLES = {
    "model": ("SERVED_MODEL_NAME", "MODEL"),
    "tokenizer": ("TOKENIZER", "MODEL"),
    "conc": ("CONC_LIST", "CONC"),
    "duration": ("DURATION",),
    "grace": ("AIPERF_BENCHMARK_GRACE_PERIOD",),
    "warmup": ("AIPERF_WARMUP_REQUESTS_PER_LANE",),
    "warmup_timeout": ("AGENTIC_WARMUP_GRACE_PERIOD",),
    "idle_cap": ("AIPERF_TRACE_IDLE_GAP_CAP_SECONDS",),
    "failure_limit": ("AIPERF_LIVE_FAILED_REQUEST_THRESHOLD",),
    "max_context_length": ("AIPERF_MAX_CONTEXT_LENGTH",),  # an inherited MAX_MODEL_LEN is not meant for the client
    "apply_chat_template": ("AIPERF_APPLY_CHAT_TEMPLATE",),
    "out": ("RESULT_DIR",),
}
DEFAULTS = {"duration": 3600, "grace": 30, "failure_pause": 0, "out": "/logs/agentic", "apply_chat_template": False}
CAPPED_PREFIXES = ("dsr1", "qwen3.5", "qwen3.8next")  # every other model plays the full corpus
FAST = {"duration": 1200, "warmup": 1}

CONVERSATION_ROUTING = "AIPERF_USE_DYNAMO_CONV_AWARE_ROUTING"


def job_dataset(env: Mapping[str, str]) -> tuple[Json, str]:
    """The published corpus that the job plays, and the variable that decides it."""
    suffix = "_256k" if env.get("MODEL_PREFIX", "").startswith(CAPPED_PREFIXES) else ""
    alias = env.get("WEKA_LOADER_OVERRIDE") or f"semianalysis_cc_traces_weka_{flags.LATEST}{suffix}"
    source = next(filter(env.get, ("WEKA_LOADER_OVERRIDE", "MODEL_PREFIX")), "the default")
    return read_option(source, flags.dataset_labels, alias), source


class JobEnvironment:
    """What a job's variables ask for, under the flags that were given. The first source of an option wins."""

    def __init__(self, env: Mapping[str, str], given: Json) -> None:
        self.env = env = {name: value.strip() for name, value in env.items() if value.strip()}
        self.options: Json = {}  # for make_plan, but that `conc` may be a list
        self.sources: dict[str, str] = {}  # for each option, the flag or variable that set it
        self.labels: Json = {}  # for the export
        for name, value in given.items():
            self._set(name, value, flag(name))
        if self.switch("AIPERF_EXPERIMENTAL_FAST"):
            for name, value in FAST.items():
                self._set(name, value, "AIPERF_EXPERIMENTAL_FAST")
        self._read_variables()
        if "conc" not in self.options:
            raise InputError("the job sets neither CONC nor CONC_LIST, and --conc is not given")
        self._frontend()
        self._traces()
        self._routing()
        if pairs := env.get("AIPERF_EXTRA_INPUTS", "").split():
            self._set(
                "extra_body", read_option("AIPERF_EXTRA_INPUTS", flags.extra_inputs, pairs), "AIPERF_EXTRA_INPUTS"
            )
        if "TP" in env or "PREFILL_TP" in env:
            self._set("gpus", job_shape(env).gpus or None, "TP and the other parallel sizes")
        by_default = not self.switch("IS_MULTINODE") or "SRT_MEASUREMENT_WINDOW_DIR" in env
        self.wants_power: bool = self._read("ENABLE_AGENTX_POWER", v.switch, by_default)
        if self.wants_power and not self.switch("IS_MULTINODE") and local_tool():
            self._set("power", LOCAL, "ENABLE_AGENTX_POWER" if "ENABLE_AGENTX_POWER" in env else "the default")
        for name, value in DEFAULTS.items():
            self._set(name, value, "the default")
        self.labels |= {"scenario": "agentx", "unsafe_override": self.switch("AIPERF_UNSAFE_OVERRIDE")}
        self.failure_limit: float = self._read("AIPERF_FAILED_REQUEST_THRESHOLD", v.share, 0.1)
        self.drain_poll_s: float = self._read("AIPERF_DRAIN_POLL_SECONDS", v.some_seconds, DRAIN_POLL_S)
        self.drain_timeout_s: float = self._read("AIPERF_DRAIN_TIMEOUT_SECONDS", v.some_seconds, DRAIN_TIMEOUT_S)
        several = len(v.listed(str)(self.options["conc"])) > 1
        self.per_point = several or "CONC_LIST" in env or self.switch("IS_MULTINODE")

    def switch(self, name: str) -> bool:
        return bool(self._read(name, v.switch, False))

    def result_folder(self, out: Path, point: int) -> Path:
        return out / f"conc_{point}" if self.per_point else out

    def aggregate_path(self, point: int) -> Path | None:
        if "RESULT_FILENAME" not in self.env:
            return None
        folder = self.env.get("AGENTIC_OUTPUT_DIR") or self.env.get("INFMAX_CONTAINER_WORKSPACE") or self.options["out"]
        name = self.env["RESULT_FILENAME"]
        if self.per_point:
            name += f"_conc{point}"
        return Path(folder, f"{name}.json")

    def workers(self) -> tuple[str, str]:
        """The workers that will be scraped, in words, and where that came from."""
        named = from_environment(self.env)
        if not named:
            return "those that the frontend lists, else the frontend", "the default"
        source = "AIPERF_SERVER_METRICS_URLS" if "AIPERF_SERVER_METRICS_URLS" in self.env else "SRT_*_ENDPOINTS"
        listing = ", ".join(f"{worker.url} ({worker.role})" if worker.role else worker.url for worker in named)
        return listing, source

    def _read_variables(self) -> None:
        readers = {name: each.read for name, each in declarations(Plan).items()}
        readers["conc"] = v.listed(v.whole(1, MAX_LANES))
        for name, variables in VARIABLES.items():
            found = next(filter(self.env.get, variables), None)
            if found is None or name in self.options:
                continue
            if name == "max_context_length" and self.env[found] == "0":  # no limit
                continue
            self._set(name, read_option(found, readers[name], self.env[found]), found)

    def _read(self, name: str, reader: v.Reader, default: Any) -> Any:
        return read_option(name, reader, self.env[name]) if name in self.env else default

    def _set(self, name: str, value: Any, source: str) -> None:
        if name not in self.options and value is not None:
            self.options[name], self.sources[name] = value, source

    def _frontend(self) -> None:
        if "url" in self.options:
            return
        env = self.env
        if host := env.get("SRT_FRONTEND_HOST"):
            if ":" in host and not host.startswith("["):  # an IPv6 address
                host = f"[{host}]"
            source, url = "SRT_FRONTEND_HOST and _PORT", f"http://{host}:{env.get('SRT_FRONTEND_PORT', 8000)}"
        elif "AIPERF_SERVER_URL" in env:
            source, url = "AIPERF_SERVER_URL", env["AIPERF_SERVER_URL"]
        elif "PORT" in env:
            source, url = "PORT", f"http://localhost:{env['PORT']}"
        else:
            raise InputError("the job names no frontend: set SRT_FRONTEND_HOST and _PORT, AIPERF_SERVER_URL or PORT")
        self._set("url", read_option(source, v.base_urls, url), source)

    def _traces(self) -> None:
        if self.options.keys() & {"traces", "isl"}:
            return
        self.labels["dataset"], source = job_dataset(self.env)
        self._set("traces", f"hf:{self.labels['dataset']['hf_dataset_name']}", source)
        self._set("max_traces", flags.SCENARIOS["agentx"]["max_traces"], "the default")

    def _routing(self) -> None:
        """A job gets the headers that the harness would send."""
        theirs = flags.options_from_environment(self.env)
        self._set("scrape_interval", theirs["scrape_interval"], "AIPERF_SERVER_METRICS_COLLECTION_INTERVAL")
        by_body = self.env.get("FRAMEWORK", "").startswith("dynamo-") and "dynamo" not in theirs["affinity"]
        if by_body and self._read(CONVERSATION_ROUTING, v.switch, True) and "affinity" not in self.options:
            if CONVERSATION_ROUTING in self.env:
                raise InputError(
                    f"{CONVERSATION_ROUTING}: loadgen does not send nvext.session_control{flags.BY_HEADER}"
                )
            self._set(
                "affinity",
                f"{theirs['affinity']},dynamo",
                "FRAMEWORK: Dynamo's header, in place of nvext.session_control",
            )
        self._set("affinity", theirs["affinity"], "AIPERF_HTTP_X_*_FROM_CORRELATION_ID")
