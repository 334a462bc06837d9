"""Which files were tested. On the page they take the place of names such as "build"."""

from dataclasses import replace
from pathlib import PurePath

from ...evidence.manifest import NO_DEFENSE, Manifest, Origin, RowInfo
from ..finished_run import Run
from ..run_groups import Study


def with_file_titles(study: Study) -> Study:
    """A copy for the page alone. Tables and CSV files keep the rows' public names."""
    variants = [replace(one, runs=[*map(_retitled, one.runs)]) for one in study.variants]
    return replace(study, variants=variants)


def _retitled(run: Run) -> Run:
    manifest = run.manifest
    plain = {row.model: row for row in manifest.rows if row.defense == NO_DEFENSE}
    titles = {model: _file_title(row, manifest) for model, row in plain.items()}
    kept = all(title == plain[model].title for model, title in titles.items())
    if kept or manifest.hardening or len({*titles.values()}) < len(titles):
        return run
    rows = [
        row.model_copy(
            update={"title": titles[row.model] + row.title.removeprefix(plain[row.model].title)}
        )
        for row in manifest.rows
    ]
    return replace(run, manifest=manifest.model_copy(update={"rows": rows}))


def model_titles(manifest: Manifest) -> list[str]:
    """Of the models that the run is about."""
    rows = [row for row in manifest.rows if row.defense == NO_DEFENSE]
    if not manifest.hardening:
        return [row.title for row in rows]
    before = next(row for row in rows if row.model == manifest.hardening["before"])
    name = _file_title(before.model_copy(update={"model": "model"}), manifest)
    return [f"the hardened {origin_of(before, manifest).source if name == before.title else name}"]


def _file_title(row: RowInfo, manifest: Manifest) -> str:
    origin = origin_of(row, manifest)
    if origin.checkpoint or origin.files or ".py:" in origin.source:
        return PurePath(origin.checkpoint or origin.source).name
    return origin.python_class if origin.python_class and row.model == "model" else row.title


def origin_of(row: RowInfo, manifest: Manifest) -> Origin:
    """Formats 1 and 2 stored none, but the settings of a run of one model name its files."""
    if row.origin:
        return row.origin
    sources, weights = (_listed(manifest.settings.get(name)) for name in ("model", "weights"))
    if len(sources) != 1 or len(weights) > 1:
        return Origin()
    return Origin(source=sources[0], checkpoint=weights[0] if weights else "")


def _listed(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []


def identities(manifest: Manifest) -> dict[str, list[tuple[str, str]]]:
    """By each model's title: what it was made from, with a hash of each part."""
    return {
        row.title: _identity(row, origin_of(row, manifest))
        for row in manifest.rows
        if row.defense == NO_DEFENSE
    }


def _identity(row: RowInfo, origin: Origin) -> list[tuple[str, str]]:
    made_from = {"Class": origin.python_class, "Model": origin.source}
    made_from["Checkpoint"] = origin.checkpoint
    lines = [(name, value) for name, value in made_from.items() if value]
    lines += [(f"SHA-256 of {PurePath(path).name}", sha) for path, sha in origin.files.items()]
    return [*lines, ("Hash of the loaded weights", row.weights)]
