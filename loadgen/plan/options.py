"""Everything a run was asked to do: declared once, validated once, saved with the run."""

import os
import re
from dataclasses import asdict, dataclass, replace
from typing import Any

import orjson

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.base.redaction import HIDDEN, body_secrets, header_secrets, query_secrets, without_secrets
from loadgen.plan import values as v
from loadgen.plan.command import ServerCommand, hide, read_command
from loadgen.plan.declare import Trait, check_together, option, read_fields, read_option

MAX_LANES = 65_536
MAX_TOKENS = 16_000_000
SYSTEM_IDLE_CAP_S = 10.0
DRAIN_POLL_S, DRAIN_TIMEOUT_S = 0.5, 1800.0  # between the points of a sweep
AFFINITY_HEADERS = ("session", "smg", "dynamo")
ROLES = ("prefill", "decode", "frontend")
ANTHROPIC_VERSION = {"anthropic-version": "2023-06-01"}
KEY_VARIABLES = ("LOADGEN_API_KEY", "OPENAI_API_KEY")

WORKLOAD, SAMPLE, READING, PREDICTED = Trait.WORKLOAD, Trait.SAMPLE, Trait.READING, Trait.PREDICTED
LOCKED, RESUMABLE, PATH, SECRET = Trait.LOCKED, Trait.RESUMABLE, Trait.PATH, Trait.SECRET
REPEATS, COMMON = Trait.REPEATS, Trait.COMMON


def _affinity(value: Any) -> tuple[str, ...]:
    names = v.listed(v.choice("all", "none", "rank", *AFFINITY_HEADERS))(value)
    named = [name for name in names if name not in ("all", "none")]
    return tuple(dict.fromkeys([*AFFINITY_HEADERS, *named] if "all" in names else named))


def _metrics(value: Any) -> tuple[str, ...]:
    """Each is a URL, or ROLE=URL."""
    pairs = v.listed(split_role)(value)
    if len({role is None for role, _ in pairs}) > 1:
        raise ValueError("give every URL its role, or none")
    return tuple(f"{role}={url}" if role else url for role, url in pairs)


def _power(value: Any) -> tuple[str, ...]:
    if str(value).lower() in ("false", "no", "off"):
        return ()

    def source(item: Any) -> str:
        text = str(item).strip()
        if text.isdecimal():
            return str(int(text))
        return "local" if text.lower() in ("local", "true") else v.url(text).removesuffix("/metrics")

    return tuple(dict.fromkeys(v.listed(source)(value)))


def _window(value: Any) -> tuple[float, float]:
    ends = v.listed(v.seconds)(value)
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError(f"{value!r} is not two rising times, such as 60,65")
    return ends[0], ends[1]


def split_role(item: Any) -> tuple[str | None, str]:
    if found := re.fullmatch(r"(\w+)=(.*)", str(item).strip()):
        return v.choice(*ROLES)(found[1]), v.url(found[2])
    return None, v.url(item)


@dataclass(frozen=True)
class Plan:
    """The options of one run."""

    # fmt: off
    url: str | None = option("server", None, v.base_urls, "URL",
        "the OpenAI-compatible frontend, or its whole /chat/completions URL if that has no /v1; repeat it to share "
        "the sessions among several (default: start the simulator)", COMMON | RESUMABLE | REPEATS)
    serve: str | None = option("server", None, read_command, "COMMAND",
        "start the server with this command, which has {port} for its port and which no shell reads", COMMON,
        excludes=("url",))
    serve_host: str = option("server", "127.0.0.1", v.text, "HOST", "where a server that loadgen starts listens",
        RESUMABLE)
    model: str | None = option("server", None, v.text, "NAME", "the served model (default: ask the server)", COMMON)
    endpoint: str = option("server", "chat", v.choice("chat", "completions", "messages", "responses"), "API",
        "chat, messages (Anthropic's), responses, or completions, which renders the chat template here", WORKLOAD)
    header: dict[str, str] = option("server", {}, v.headers, "'NAME: VALUE'", "add a header; may be repeated",
        SECRET | REPEATS)
    query: str | None = option("server", None, v.query, "NAME=VALUE&...",
        "a query string for every request to --url, which may also end in it; it is never saved",
        RESUMABLE | SECRET, needs=("url", "serve"))
    ca_file: str | None = option("server", None, v.text, "FILE", "also trust the certificates in this PEM file",
        RESUMABLE | PATH)
    https_proxy: bool = option("server", False, v.switch, "",
        "reach https URLs through the proxy in HTTPS_PROXY, but for the hosts in NO_PROXY", RESUMABLE)
    extra_body: Json = option("server", {}, v.json_objects, "JSON", "fields to add to every body; null removes one",
        WORKLOAD | SECRET | REPEATS)
    affinity: tuple[str, ...] = option("server", AFFINITY_HEADERS, _affinity, "all|none|LIST",
        "the routing headers to send, of session, smg and dynamo (default: all); rank pins sessions to "
        "data-parallel ranks with no router", WORKLOAD | PREDICTED | REPEATS)
    wait: float = option("server", 7200.0, v.seconds, "TIME",
        "how long to wait for the server to be healthy; with 0 and --model, it need answer no GET", RESUMABLE)
    request_timeout: float | None = option("server", None, v.some_seconds, "TIME",
        "fail a request that takes longer (default: only the end of the grace period cuts it)", WORKLOAD)
    skip_preflight: bool = option("server", False, v.switch, "", "send no trial requests before the run")

    traces: str | tuple[str, ...] | None = option("workload", None, v.one_or_more_texts, "PATH",
        "a file, folder, archive or hf:OWNER/NAME; repeat it for a mix, with weights as in PATH:3 (default: the "
        "bundled synthetic sessions)", COMMON | WORKLOAD | PREDICTED | PATH | REPEATS)
    max_context_length: int | None = option("workload", None, v.whole(1), "TOKENS",
        "drop the traces whose largest input plus output is over this", WORKLOAD | READING | PREDICTED)
    max_traces: int | None = option("workload", None, v.whole(1), "N", "use only the first N traces",
        WORKLOAD | READING | PREDICTED)
    block_size: int | None = option("workload", None, v.whole(1, MAX_TOKENS), "TOKENS",
        "the tokens that one hash id stands for, if the traces do not state it (default: from ids and lengths)",
        WORKLOAD | READING | PREDICTED)
    time_unit: str | None = option("workload", None, v.choice("s", "ms", "us", "ns"), "s|ms|us|ns",
        "the unit of a log's timestamps and delays (default: from its format and its numbers)",
        WORKLOAD | READING | PREDICTED)
    session_input: str | None = option("workload", None, v.choice("new", "whole"), "new|whole",
        "whether a log's rows of one session give only the new input or the whole prompt (default: from the rows)",
        WORKLOAD | READING | PREDICTED)
    log_prefix: str | None = option("workload", None, v.choice("cached", "history"), "cached|history",
        "in a log of token counts, whether a prompt shares with the last what the provider had cached, or all of it "
        "if it grew (default: cached, if the log counts any)", WORKLOAD | READING | PREDICTED)
    isl: int | None = option("workload", None, v.whole(1, MAX_TOKENS), "TOKENS",
        "send prompts of this fixed length instead of traces", WORKLOAD | PREDICTED, excludes=("traces",))
    osl: int = option("workload", 128, v.whole(1, MAX_TOKENS), "TOKENS", "the output length that goes with --isl",
        WORKLOAD | PREDICTED, needs=("isl",))
    shared_prefix: int = option("workload", 0, v.whole(0, MAX_TOKENS), "TOKENS",
        "how much of --isl all requests share", WORKLOAD | PREDICTED, needs=("isl",))
    seed: int = option("workload", 42, v.whole(0), "N", "decides the start instants, the arrivals and the text",
        SAMPLE | PREDICTED)

    shuffle: bool = option("workload", False, v.switch, "",
        "let the seed also choose which traces come first, and send text that no earlier run has sent",
        SAMPLE | LOCKED)
    conc: int = option("load", 32, v.whole(1, MAX_LANES), "N",
        "lanes, each playing one session after another; with --rate or an arrival log, the cap on sessions "
        "in flight (default: 32 lanes, or a cap of 1024)", COMMON | PREDICTED | RESUMABLE)
    duration: float = option("load", 3600.0, v.some_seconds, "TIME",
        "how long to measure (default: 3600, or 30 without --url)", COMMON | SAMPLE | PREDICTED)
    grace: float = option("load", 30.0, v.seconds, "TIME", "how long replies may still end after that",
        SAMPLE | PREDICTED)
    requests: int | None = option("load", None, v.whole(1), "N", "stop after N measured requests",
        SAMPLE | PREDICTED | LOCKED)
    warmup: int = option("load", 10, v.whole(0, 100_000), "TURNS",
        "one-token turns that each lane plays first (default: 10, or 0 with --isl)", WORKLOAD | PREDICTED)
    warmup_timeout: float = option("load", 1800.0, v.some_seconds, "TIME",
        "how long after the last warm-up request its replies may still come")
    start: tuple[float, float] = option("load", (0.25, 0.75), v.span, "LOW,HIGH",
        "how far into its first trace a lane starts (default: 0.25,0.75)", WORKLOAD | PREDICTED)
    speedup: float = option("load", 1.0, v.number(1e-3, 1e9), "X",
        "divide recorded times and idle caps by this (default: 1, or 100 without --url)", WORKLOAD | PREDICTED | LOCKED)
    idle_cap: float = option("load", 300.0, v.seconds, "TIME", "the longest that a session stays idle",
        WORKLOAD | PREDICTED)
    rate: float | None = option("load", None, v.number(1e-6, 1e6), "PER_S",
        "start sessions at this rate instead of on lanes; latency then counts from when a request was due",
        PREDICTED | LOCKED)
    arrival: str = option("load", "poisson", v.choice("poisson", "even"), "poisson|even", "how --rate is spaced",
        WORKLOAD | PREDICTED, needs=("rate",))
    burst: int = option("load", 1, v.whole(1, MAX_LANES), "N", "with --rate, start sessions N at a time",
        WORKLOAD | PREDICTED, needs=("rate",))
    cancel_rate: float = option("load", 0.0, v.share, "SHARE", "hang up part-way through this share of replies",
        WORKLOAD | LOCKED)
    failure_limit: float = option("load", 0.1, v.share, "SHARE", "stop when a larger share of requests fails")
    failure_rule: str = option("load", "clear", v.choice("clear", "harness"), "clear|harness",
        "stop once the failures are clearly over the limit, or as the harness does, once --conc requests have ended",
        RESUMABLE)
    failure_pause: float = option("load", 0.1, v.seconds, "TIME",
        "the least wait after a failed turn, so that a server that refuses at once does not spin a lane", WORKLOAD)
    procs: int | None = option("load", None, v.whole(1, 256), "N",
        "client processes (default: one for each 256 lanes, as the cores allow)", RESUMABLE)
    tasks: int | None = option("load", None, v.whole(1), "N",
        "under srun, 1 lets this task run alone (default: all the step's tasks share the run)", RESUMABLE)
    join_timeout: float = option("load", 90.0, v.some_seconds, "TIME",
        "under srun, how long to wait for the other tasks")

    tokenizer: str | None = option("prompts", None, v.text, "NAME",
        "a hub id, folder or file; or 'builtin', or 'server' to calibrate (default: the model's, else calibrate)",
        COMMON | WORKLOAD)
    apply_chat_template: bool = option("prompts", False, v.switch, "", "count or render the model's chat template",
        COMMON | WORKLOAD)
    chat_template: str | None = option("prompts", None, v.text, "FILE", "use this Jinja template instead",
        WORKLOAD | PATH)
    chat_template_kwargs: Json = option("prompts", {}, v.json_objects, "JSON", "variables for the template",
        WORKLOAD | SECRET | REPEATS)
    thinking: str | None = option("prompts", None, v.thinking, "on|off", "set the model's own thinking switch",
        WORKLOAD)
    tools: bool = option("prompts", False, v.switch, "", "send turns as an agent does: with tools, calls and results",
        WORKLOAD | LOCKED)
    corpus: str | None = option("prompts", None, v.text, "FILE", "cut prompts from this text (default: generated)",
        WORKLOAD | PATH)

    metrics: tuple[str, ...] = option("engines", (), _metrics, "URL,URL",
        "the workers to scrape; with roles, prefill=URL,decode=URL (default: ask the router, else the frontend itself)",
        RESUMABLE | REPEATS)
    no_metrics: bool = option("engines", False, v.switch, "", "scrape nothing", excludes=("metrics", "require_metrics"))
    require_metrics: bool = option("engines", False, v.switch, "", "stop at preflight if a worker has no metrics")
    flush_cache: bool = option("engines", False, v.switch, "", "empty the engines' prefix caches before each run",
        WORKLOAD)
    scrape_interval: float = option("engines", 1.0, v.some_seconds, "TIME", "the time between scrapes")
    golden: str | None = option("engines", None, v.text, "CURVE", "verify acceptance against this golden curve",
        excludes=("recipe",))
    k: int | None = option("engines", None, v.whole(1, 1024), "K", "the draft length that goes with --golden",
        needs=("golden",))
    recipe: str | None = option("engines", None, v.text, "FILE[:VARIANT]",
        "take the curve, K, the thinking mode, and unless given --gpus and --conc, from a recipe")
    model_prefix: str | None = option("engines", None, v.text, "NAME", "InferenceX's name for the recipe's model")
    golden_dir: str | None = option("engines", None, v.text, "DIR", "more curves, ours or InferenceX's", PATH)
    canary: bool = option("engines", False, v.switch, "", "check under load that known answers stay right",
        WORKLOAD | LOCKED)
    server_profiler: bool = option("engines", False, v.switch, "", "run the engines' profilers while measuring", LOCKED)
    profiler_window: tuple[float, float] | None = option("engines", None, _window, "FROM,TO",
        "profile only between these times of the measurement, such as 10m,605s")

    out: str | None = option("results", None, v.text, "DIR", "the run folder (default: runs/<date>-<time>)",
        COMMON | PREDICTED | RESUMABLE)
    gpus: int | None = option("results", None, v.whole(1), "N", "also give throughput per GPU", COMMON | PREDICTED)
    gpu_price: float | None = option("results", None, v.dollars, "DOLLARS",
        "the price of a GPU for an hour; adds the cost of a million tokens and of an agent-hour",
        PREDICTED | RESUMABLE, needs=("gpus", "recipe"))
    power: tuple[str, ...] = option("results", (), _power, "[SOURCE,SOURCE]",
        "sample GPU power: of all this host's GPUs, of those with these indexes, or at these DCGM exporters' URLs",
        REPEATS)
    slo: tuple[v.Objective, ...] = option("results", (), v.objectives, "LIST",
        "objectives such as 'ttft.p90<5s,itl.p90<25ms'; adds goodput and pass or fail", COMMON | PREDICTED | REPEATS)
    until_ci: float | None = option("results", None, v.share, "SHARE",
        "end early once every P90 is known to within this, such as 5%", SAMPLE)
    prometheus_port: int | None = option("results", None, v.whole(1, 65535), "PORT", "serve live client metrics",
        RESUMABLE)
    prometheus_host: str = option("results", "127.0.0.1", v.text, "HOST", "the address for --prometheus-port",
        RESUMABLE)
    # fmt: on

    @property
    def samples_anything(self) -> bool:
        return bool(self.power) or not self.no_metrics

    @property
    def urls(self) -> list[str]:
        """The frontends. There is none if the simulator is to be started."""
        return v.split_urls(self.url) if self.url else []

    def saved(self) -> Json:
        """The plan as `run.json` holds it: no header value or query, and no body field that looks like a secret."""
        data = asdict(replace(self, slo=()))
        data["slo"] = [objective._asdict() for objective in self.slo]
        data["header"] = dict.fromkeys(self.header, HIDDEN)
        data["serve"] = self.serve and hide(self.serve, self.secrets())
        data["query"] = self.query and HIDDEN
        data["extra_body"] = self.shown(self.extra_body)
        data["chat_template_kwargs"] = self.shown(self.chat_template_kwargs)
        stored: Json = orjson.loads(orjson.dumps(data))  # JSON has lists where the plan has tuples.
        return stored

    def shown(self, body: Json) -> Json:
        """Fields of a request body, as they may be stored."""
        shown: Json = without_secrets(body, self.secrets())
        return shown

    def secrets(self) -> list[str]:
        """Every text that may be a key."""
        keys = [os.environ.get(name, "").strip() for name in KEY_VARIABLES]
        keys = [key for key in keys if key.isascii()]  # any other is refused before it is sent
        keys += query_secrets(self.query or "")
        keys += ServerCommand.parse(self.serve).secrets() if self.serve else []
        return [*keys, *header_secrets(self.header), *body_secrets([self.extra_body, self.chat_template_kwargs])]

    def request_headers(self) -> dict[str, str]:
        """The headers of every request to a host that the user named."""
        key = next((os.environ[name].strip() for name in KEY_VARIABLES if os.environ.get(name, "").strip()), None)
        headers = (ANTHROPIC_VERSION if self.endpoint == "messages" else {}) | self.header
        if key is None or any(name.lower() == "authorization" for name in self.header):
            return headers
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{' or '.join(KEY_VARIABLES)}: the key must be printable ASCII on one line")
        return {"Authorization": f"Bearer {key}", **headers}


def stored_options(saved: Json) -> Json:
    """The options of a stored plan that are not at their defaults, as `make_plan` takes them."""
    defaults = Plan().saved()
    options = {name: value for name, value in saved.items() if name in defaults and value != defaults[name]}
    if isinstance(options.get("slo"), list):
        options["slo"] = [
            f"{each['metric']}.{each['statistic']}<{each['limit_s']!r}" if isinstance(each, dict) else each
            for each in options["slo"]
        ]
    if "affinity" in options:
        options["affinity"] = options["affinity"] or "none"
    # These have other defaults with --isl, and without --url.
    if saved.get("isl"):
        options["warmup"] = saved["warmup"]
    if saved.get("serve"):
        options.pop("url", None)  # It is where that one start of the server listened.
    elif saved.get("url") is None:
        options |= {"duration": saved["duration"], "speedup": saved["speedup"]}
    return options


def make_plan(**options: Any) -> Plan:
    """An option of None takes its default."""
    given = read_fields(Plan, _url_apart(options))
    defaults: Json = {} if given.keys() & {"url", "serve"} else {"duration": 30.0, "speedup": 100.0}
    if "isl" in given:
        defaults["warmup"] = 0
    plan = Plan(**defaults | given)
    check_together(Plan, given)
    if plan.https_proxy and not any(url.startswith("https:") for url in plan.urls):
        raise InputError("--https-proxy needs an https --url")
    if plan.isl is not None and plan.shared_prefix >= plan.isl:
        raise InputError("--shared-prefix must be less than --isl")
    if plan.profiler_window and plan.profiler_window[0] >= plan.duration:
        raise InputError("--profiler-window begins after --duration has ended")
    if plan.tools and plan.endpoint == "completions":
        raise InputError("--tools needs --endpoint chat, messages or responses")
    ours = {"messages", "prompt", "stream", *_PROMPT_FIELDS.get(plan.endpoint, ()), *(["tools"] if plan.tools else [])}
    if fixed := sorted(plan.extra_body.keys() & ours):
        raise InputError(f"--extra-body: {fixed[0]!r} is set by loadgen")
    return replace(plan, apply_chat_template=True) if plan.chat_template or plan.endpoint == "completions" else plan


def _url_apart(options: Json) -> Json:
    """The URL is shown and stored in many places, so its query string, which may hold a key, moves to `query`.

    Its route, if it has one, chooses the endpoint.
    """
    if options.get("url") is None or isinstance(options["url"], bool):
        return options
    urls, query = read_option("--url", v.without_query, options["url"])
    if query and options.get("query"):
        raise InputError("--query and a query string in --url exclude each other")
    endpoints = set(filter(None, map(v.endpoint_of, urls)))
    if options.get("endpoint") is not None:
        endpoints.add(read_fields(Plan, {"endpoint": options["endpoint"]})["endpoint"])
    if len(endpoints) > 1:
        named = " and ".join(sorted(endpoints))
        raise InputError(f"--url and --endpoint name the APIs {named}; leave the route out of --url")
    return options | {"url": urls, "query": query or options.get("query"), "endpoint": max(endpoints, default=None)}


_PROMPT_FIELDS = {"messages": ["system"], "responses": ["input"]}
