"""Lets SGLang import on a CPU without its GPU, image and audio packages. Put this folder on PYTHONPATH.

Anything from an absent package may be imported and subclassed; calling a kernel raises, so none is faked unseen.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

ABSENT = {"torchvision", "soundfile", "sgl_kernel", "sglang.srt.multimodal.exact_gpu_image_preprocess"}
KERNELS: dict[str, Callable[..., None]] = {}  # filled by standin.py


def member(owner: str, name: str) -> type:
    if name.startswith("__"):
        raise AttributeError(name)
    return Stub(f"{owner}.{name}", (), {})


class Stub(type):
    def __getattr__(cls, name: str) -> type:
        return member(cls.__name__, name)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls.__name__ in KERNELS:
            return KERNELS[cls.__name__](*args, **kwargs)
        if cls.__name__.startswith("sgl_kernel"):
            raise NotImplementedError(f"{cls.__name__} is a stub")
        return cls


class StubModule(ModuleType):
    def __getattr__(self, name: str) -> type:
        return member(self.__name__, name)


class Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in ABSENT and name.partition(".")[0] not in ABSENT:
            return None
        frame = sys._getframe(1)
        while "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        if not frame.f_globals.get("__name__", "").startswith("sglang"):
            return None  # transformers must see them as absent
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return StubModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


sys.meta_path.insert(0, Finder())
