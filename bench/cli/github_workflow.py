"""The GitHub Actions job that `bench init` writes, and the packages that it installs."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from ..plugin.registry import Registry
    from ..run.settings.settings import Settings

CONFIG = Path("bench.toml")
RUN_FOLDER = "runs/ci"
WORKFLOW = Path(".github/workflows/robustness.yml")

_TEXT = """\
name: robustness
on: [pull_request]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          lfs: true  # or weights and data in Git LFS arrive as pointers
      - uses: actions/setup-python@v6
        with:
          python-version: "PYTHON"
      - name: Install bench and what the model needs
        run: |
          pip install PACKAGES
      - run: CHECK
      - run: cat runs/ci/check.md >> "$GITHUB_STEP_SUMMARY"
        if: ${{ !cancelled() && hashFiles('runs/ci/check.md') != '' }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: robustness
          # Figures only. The run's other files may hold your test data.
          path: |
            runs/ci/check.md
            runs/ci/check.xml
            runs/ci/table.md
            runs/ci/summary.csv
            runs/ci/curve.csv
            runs/ci/curve.png
"""
_WITH_TOKEN = """
        env:
          BENCH_TOKEN: ${{ secrets.BENCH_TOKEN }}"""


def check_command(floor: float | None) -> str:
    command = f"bench check --config {CONFIG} --baseline baseline.json"
    return command if floor is None else f"{command} --floor {floor:g}%"


def workflow(
    packages: list[str], with_requirements: bool, floor: float | None = None, remote: bool = False
) -> str:
    """The job for a `remote` model takes its token from the repository's secrets."""
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    arguments = [*packages, "-r", "requirements.txt"] if with_requirements else packages
    check = check_command(floor) + (_WITH_TOKEN if remote else "")
    text = _TEXT.replace("PYTHON", python).replace("CHECK", check)
    return text.replace("PACKAGES", shlex.join(arguments))


def requirements(settings: "Settings", registry: "Registry") -> list[str]:
    """bench and the plugins that the settings use. An extra has the name of the entry it serves."""
    from ..plugin.registry import DISTRIBUTION
    from ..run.model_metadata import entry_for

    models = [*(settings.model or ()), *(settings.surrogate or ())]
    entries = [entry.name for source in models if (entry := entry_for(source, registry))]
    typed = [*entries, *settings.attack, *settings.search, *settings.defense]
    typed += [part.strip() for stack in settings.defense for part in stack.split("+")]
    typed += filter(None, [settings.task, settings.norm])
    used = {re.split("[:@]", name)[0].lower() for name in typed}
    origins = {c.origins[name] for c in registry.catalogs for name in used & set(c.origins)}
    used |= {"cluster"} if settings.scheduler else set()
    plugins = origins - {DISTRIBUTION, *map(str, settings.plugin or ())}
    return [_pinned(name, used) for name in (DISTRIBUTION, *sorted(plugins))]


def _pinned(name: str, used: set[str]) -> str:
    """From where it was installed here, which pip records (PEP 610) unless that was an index."""
    installed = distribution(name)
    extras = sorted(used & set(installed.metadata.get_all("Provides-Extra") or ()))
    name += f"[{','.join(extras)}]" if extras else ""
    if not (record := installed.read_text("direct_url.json")):
        return f"{name}=={installed.version}"
    origin = json.loads(record)
    url, checkout = origin["url"], origin.get("vcs_info")
    url = f"{checkout['vcs']}+{url}@{checkout['commit_id']}" if checkout else url
    url = (url.startswith("file:") and _cloned_from(url)) or url
    inside = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return f"{name} @ {url}{inside}"


def _cloned_from(url: str) -> str:
    """The remote and the commit of a local clone, without a user name or a token. Else empty."""
    from urllib.request import url2pathname

    folder = Path(url2pathname(urlsplit(url).path))
    if not ((folder / ".git").exists() and shutil.which("git")):
        return ""
    remote, commit = (
        subprocess.run(["git", "-C", folder, *ask], capture_output=True, text=True).stdout.strip()
        for ask in (["remote", "get-url", "origin"], ["rev-parse", "HEAD"])
    )
    found = re.fullmatch(r"https://(?:[^/]*@)?(.+)|git@([^:]+):(.+)", remote)
    return f"git+https://{'/'.join(filter(None, found.groups()))}@{commit}" if found else ""
