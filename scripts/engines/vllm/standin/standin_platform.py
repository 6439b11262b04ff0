"""An out-of-tree vLLM platform with no device. vLLM finds it through standin-0.dist-info on PYTHONPATH."""

from typing import Any


def register() -> str:
    return "standin_platform.Platform"


def __getattr__(name: str) -> type:
    """The class is made late, since vLLM imports this module while it is still resolving its platform."""
    if name != "Platform":
        raise AttributeError(name)
    from vllm.platforms.cpu import CpuPlatform
    from vllm.platforms.interface import PlatformEnum

    class Platform(CpuPlatform):
        _enum = PlatformEnum.OOT

        @classmethod
        def check_and_update_config(cls, config: Any) -> None:
            config.parallel_config.worker_cls = "standin_worker.Worker"
            config.scheduler_config.async_scheduling = False

        @classmethod
        def update_block_size_for_backend(cls, config: Any) -> None:
            pass

        @classmethod
        def import_kernels(cls) -> None:
            pass

    globals()["Platform"] = Platform
    return Platform
