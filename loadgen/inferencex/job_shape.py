"""How an InferenceX job spreads its model over GPUs, from the variables that its launcher sets."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from loadgen.base.model import Json
from loadgen.plan import values as v
from loadgen.plan.declare import read_option

Environment = Mapping[str, str]
OTHER_SIZES = {"pp": "PP_SIZE", "dcp_size": "DCP_SIZE", "pcp_size": "PCP_SIZE"}


class JobShape(NamedTuple):
    """A job's parallel sizes, and its GPUs. Expert and decode-context parallelism add no GPU."""

    sizes: Json  # under the keys of InferenceX's aggregate
    gpus: int


def read_variable(env: Environment, name: str, reader: v.Reader, default: Any) -> Any:
    """InferenceX leaves a variable that does not apply empty, or sets it to `null`."""
    if env.get(name, "") in ("", "null"):
        return default
    return read_option(name, reader, env[name])


def job_shape(env: Environment) -> JobShape:
    if not read_variable(env, "IS_MULTINODE", v.switch, False):
        sizes = _sizes(env, "", {"tp": "TP", "ep": "EP_SIZE", **OTHER_SIZES}, default=1)
        sizes["dp_attention"] = env.get("DP_ATTENTION", "false")
        return JobShape(sizes, sizes["tp"] * sizes["pp"] * sizes["pcp_size"])
    prefill, decode = _role_shape(env, "prefill"), _role_shape(env, "decode")
    attention = any(read_variable(env, f"{role}_DP_ATTN", v.switch, False) for role in ("PREFILL", "DECODE"))
    sizes = prefill.sizes | decode.sizes
    sizes["tp"] = sizes["prefill_tp"] + sizes["decode_tp"]
    sizes["ep"] = max(sizes["prefill_ep"], sizes["decode_ep"])
    sizes["dp_attention"] = str(attention).lower()
    return JobShape(sizes, prefill.gpus + decode.gpus)


def _role_shape(env: Environment, role: str) -> JobShape:
    prefix = f"{role.upper()}_"
    own = _sizes(env, prefix, {"ep": "EP", **OTHER_SIZES}, default=1)
    own |= _sizes(env, prefix, {"num_workers": "NUM_WORKERS", "tp": "TP"}, default=0)
    gpus = own["num_workers"] * own["tp"] * own["pp"] * own["pcp_size"]
    if role == "decode" and not gpus:  # the prefill workers decode too
        own |= {"tp": 0, "ep": 0, **dict.fromkeys(OTHER_SIZES, 1)}
    own["dp_attention"] = env.get(prefix + "DP_ATTN", "false")
    if role == "prefill" and (dwdp := read_variable(env, "PREFILL_DWDP_SIZE", v.whole(0), 1)) > 1:
        own["dwdp_size"] = dwdp
    if hardware := env.get(prefix + "HARDWARE"):
        own["hw"] = hardware
    return JobShape({f"num_{role}_gpu": gpus} | {f"{role}_{key}": value for key, value in own.items()}, gpus)


def _sizes(env: Environment, prefix: str, variables: dict[str, str], default: int) -> Json:
    return {key: read_variable(env, prefix + name, v.whole(0), default) for key, name in variables.items()}
