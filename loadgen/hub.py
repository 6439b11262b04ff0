"""Files from the Hugging Face hub: from its cache if they are there, so that an offline node never waits."""

import os
import re
import socket
import tempfile
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies

from loadgen.errors import InputError
from loadgen.files import plain

REPO_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
CONNECT_TIMEOUT_S = 3


def cache_folder() -> Path:
    env = os.environ
    home = env.get("HF_HOME") or f"{env.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    return Path(os.path.expanduser(env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"))


def cached(repo: str, kind: str = "model") -> Path | None:
    """The cached snapshot of the main branch. Reads the hub's documented layout, which spares a slow import."""
    for cache in (cache_folder(), _spare_cache()):
        root = cache / f"{kind}s--{repo.replace('/', '--')}"
        try:
            snapshot = root / "snapshots" / (root / "refs" / "main").read_text().strip()
        except OSError:
            continue
        if snapshot.is_dir():
            return snapshot
    return None


def download(repo: str, names: list[str], kind: str = "model") -> Path:
    """Fetch those of the named files that the repository has, and give their folder."""
    _check_reachable(repo)
    from huggingface_hub import hf_hub_download

    cache = cache_folder() if _writable(cache_folder()) else _spare_cache()
    folder, cause = None, ""
    for name in names:
        try:
            folder = Path(hf_hub_download(repo, name, repo_type=kind, cache_dir=cache)).parent
        except Exception as error:  # the library's errors share no base across its versions
            cause = cause or plain(str(error).partition("\n")[0], 160)
    if folder is None:
        raise InputError(f"{repo}: not cached, and the hub did not give it ({cause})")
    return folder


def _check_reachable(repo: str) -> None:
    """Fail at once if the hub cannot be reached: huggingface_hub retries for minutes where packets are dropped."""
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
        raise InputError(f"{repo}: not in {cache_folder()}, and HF_HUB_OFFLINE is set; run `loadgen prefetch` first")
    if "https" in getproxies():
        return
    hub = urlsplit(os.environ.get("HF_ENDPOINT") or "https://huggingface.co")
    try:
        port = hub.port or (443 if hub.scheme == "https" else 80)
        socket.create_connection((hub.hostname, port), CONNECT_TIMEOUT_S).close()
    except OSError:
        raise InputError(
            f"{repo}: not in {cache_folder()}, and the hub is out of reach; run `loadgen prefetch` on a login node"
        ) from None


def _writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _spare_cache() -> Path:
    """The cache to use where the home folder is read-only or missing."""
    return Path(tempfile.gettempdir()) / f"loadgen-hub-{os.getuid()}"
