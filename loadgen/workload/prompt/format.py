"""The format of one model's prompts: its tokenizer files, its template, and the template's arguments."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from loadgen.base import hub
from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.load.endpoints import ENDPOINTS
from loadgen.load.endpoints.base import Endpoint
from loadgen.plan.options import Plan
from loadgen.workload.prompt import framing, tokenizer
from loadgen.workload.prompt.framing import RoleLimits
from loadgen.workload.prompt.template import Refused, Template, find_template, thinking_kwargs
from loadgen.workload.prompt.tokenizer import ModelFiles

NO_FILES = (None, "builtin", "server")
SIMULATED_TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}<assistant>"


def named_files(plan: Plan) -> ModelFiles | None:
    if plan.tokenizer is None or plan.tokenizer.lower() in NO_FILES:
        return None
    try:
        return tokenizer.locate(plan.tokenizer)
    except InputError as error:
        raise InputError(f"--tokenizer {error}") from None


def guessed_files(names: list[str], warn: Callable[[str], None]) -> ModelFiles | None:
    """The served model's own, if its name or root is a folder here or a hub id."""
    in_hub_cache = (re.search(r"models--([^/]+?)--([^/]+)", name) for name in names)  # on the server's own disk
    for name in dict.fromkeys([*names, *(f"{found[1]}/{found[2]}" for found in in_hub_cache if found)]):
        if Path(name).is_dir() or (hub.REPO_ID.fullmatch(name) and ("/" in name or hub.cached(name))):
            try:
                return tokenizer.locate(name)
            except hub.AccessDenied as error:
                warn(f"the model's tokenizer is not used: {error}")
            except (InputError, OSError):
                continue
    return None


@dataclass(frozen=True)
class PromptFormat:
    """An endpoint, and the chat template that goes with it."""

    endpoint: Endpoint
    template: Template | None = None  # set only where it is applied here
    kwargs: Json = field(default_factory=dict)
    limits: RoleLimits = field(default_factory=RoleLimits)
    drop_prefix: str = ""  # a BOS that the server adds by itself

    def render(self, shape: str, contents: list[str]) -> str:
        assert self.template is not None
        try:
            text = self.template.render(framing.conversation(shape, contents), self.kwargs)
        except Refused as refusal:
            raise InputError(f"{self.template.place}: {refusal}") from None
        return text.removeprefix(self.drop_prefix)

    def body(self, shape: str, contents: list[str], max_tokens: int, **overrides: object) -> Json:
        prompt = self.endpoint.prompt_fields(
            framing.conversation(shape, contents), partial(self.render, shape, contents)
        )
        return self.endpoint.fields(max_tokens, **overrides) | prompt

    def without_bos(self) -> "PromptFormat":
        if self.template is None or self.endpoint.server_applies_template:
            return self
        bos = self.template.special.get("bos_token")
        return replace(self, drop_prefix=bos) if bos and self.render("u", ["text"]).startswith(bos) else self


def choose_format(
    plan: Plan, model: str, files: ModelFiles | None, simulated: bool, warn: Callable[[str], None]
) -> PromptFormat:
    api = ENDPOINTS[plan.endpoint]
    template = find_template(files, plan.chat_template) if plan.apply_chat_template or plan.thinking else None
    switch = thinking_kwargs(plan.thinking, template, f"{model} {plan.tokenizer}") if plan.thinking else {}
    if switch is None and not simulated:
        warn("--thinking: no switch is known for this model; set its own with --chat-template-kwargs")
    in_body = plan.extra_body.get("chat_template_kwargs")
    kwargs = (switch or {}) | (in_body if isinstance(in_body, dict) else {}) | plan.chat_template_kwargs
    extra = plan.extra_body | {"chat_template_kwargs": kwargs if kwargs and api.server_applies_template else None}
    endpoint = api(model, extra)
    if template is None and not api.server_applies_template:
        if not simulated:
            raise InputError(f"--endpoint {plan.endpoint} needs a chat template: give --tokenizer or --chat-template")
        template = Template(SIMULATED_TEMPLATE, "the simulator's template", {})
    if template is None and plan.apply_chat_template and not simulated:
        warn("the model has no Jinja chat template, so its overhead is measured from the server")
    if template is None or not plan.apply_chat_template:
        return PromptFormat(endpoint, None, kwargs)
    return PromptFormat(endpoint, template, kwargs, framing.role_limits(template, kwargs))
