"""Files from the Hugging Face hub: from its cache if they are there, so that an offline node never waits.

The cache's place, the endpoint and offline mode are huggingface_hub's. Its constants are quick to import; the rest
of it is slow, and is imported only to download.
"""

import os
import re
import socket
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from loadgen.base.errors import InputError

REPO_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w.-]*(/\w[\w.-]*)*)?")
"""OWNER/NAME, and after an @ a branch, a tag or a commit."""
CONNECT_TIMEOUT_S = 3


class AccessDenied(InputError):
    """The hub has the files, but will not give them to this user."""


def cache_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser()


def cached(repo: str, kind: str = "model") -> Path | None:
    """The cached snapshot. Reads the hub's documented layout, which spares the slow import."""
    name, revision = _split(repo)
    for cache in (cache_folder(), _spare_cache()):
        root = cache / f"{kind}s--{name.replace('/', '--')}"
        try:
            is_commit = re.fullmatch("[0-9a-f]{40}", revision)
            snapshot = root / "snapshots" / (revision if is_commit else (root / "refs" / revision).read_text().strip())
            if snapshot.is_dir():
                return snapshot
        except OSError:
            continue
    return None


def download(repo: str, names: list[str], kind: str = "model") -> Path:
    """Fetch those of the named files that the repository has, and give their folder. Any other failure is raised.

    The first names are fetched last, so that a cache that holds one of them is complete.
    """
    _check_reachable(repo)
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    name, revision = _split(repo)
    cache = cache_folder() if _writable(cache_folder()) else _spare_cache()
    folder = None
    for file in reversed(names):
        try:
            # Asked apart, because a download that is refused falls back on an older copy and says nothing.
            get_hf_file_metadata(hf_hub_url(name, file, repo_type=kind, revision=revision))
            folder = Path(hf_hub_download(name, file, repo_type=kind, revision=revision, cache_dir=cache)).parent
        except Exception as error:  # the library's errors share no base across its versions
            if (failure := _failure(repo, file, error)) is not None:
                raise failure from None
    if folder is None:
        raise InputError(f"{repo}: not found on the hub, or it has no {names[0]}")
    return folder


def _split(repo: str) -> tuple[str, str]:
    name, _, revision = repo.partition("@")
    return name, revision or "main"


def _failure(repo: str, file: str, error: Exception) -> InputError | None:
    """None if only this file is missing. In our own words, since the library's may quote a token or a signed URL."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError

    if isinstance(error, GatedRepoError):
        return AccessDenied(
            f"{repo}: is gated; accept its terms on the hub, and set HF_TOKEN to a token of that account"
        )
    if isinstance(error, RevisionNotFoundError):
        return InputError(f"{repo}: the hub has no such revision")
    if isinstance(error, RepositoryNotFoundError):
        return InputError(f"{repo}: is not on the hub, or is private and HF_TOKEN does not open it")
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status == 404:  # a mirror does not say what is missing
        return None
    if status in (401, 403):
        return AccessDenied(f"{repo}: the hub refused {file} (HTTP {status}); check HF_TOKEN")
    cause = f"HTTP {status}" if status else getattr(error, "strerror", None) or type(error).__name__
    return InputError(f"{repo}: {file} could not be downloaded ({cause})")


def _check_reachable(repo: str) -> None:
    """Fail at once if the hub cannot be reached: huggingface_hub retries for minutes where packets are dropped."""
    from urllib.request import getproxies

    from huggingface_hub import constants

    start = f"{repo}: cannot be fetched into {cache_folder()}"
    if constants.HF_HUB_OFFLINE:
        raise InputError(f"{start}: HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set; run `loadgen prefetch` online")
    if "https" in getproxies():
        return
    try:
        hub = urlsplit(constants.ENDPOINT)
        port = hub.port or (443 if hub.scheme == "https" else 80)
        socket.create_connection((hub.hostname, port), CONNECT_TIMEOUT_S).close()
    except (OSError, ValueError):
        raise InputError(f"{start}: the hub is out of reach; run `loadgen prefetch` on a login node") from None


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
