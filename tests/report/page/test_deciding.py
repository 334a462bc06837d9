"""The verdict, the identity of what was tested, and the advice, whose commands are run here."""

import hashlib
import html
import re
import shlex
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from plugin_command import bench_command
from typer.main import get_command

import bench
from bench.cli import options
from bench.cli.app import app
from bench.report.page.commands import run_command, stated_settings
from bench.report.page.key_findings import key_findings
from bench.report.run_groups import studies_of
from bench.run.settings.settings import Settings

NET = """
from torch import nn
def build(): return nn.Sequential(nn.Flatten(), nn.Linear(4, 2))
"""
WEIGHTS = "it's <b>new.pt"
SHADES = [*range(84, 124, 2), *range(132, 172, 2)]
"""Of plain images. The model parts them at 127.5, so 10 of these 40 are over 34 levels from it."""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "net.py").write_text(NET)
    weights = {
        "1.weight": torch.tensor([[-5.0], [5]]).repeat(1, 4),
        "1.bias": torch.tensor([10.0, -10]),
    }
    torch.save(weights, folder / WEIGHTS)
    for split, shift in (("test", 0), ("train", 1), ("val", 2)):
        for shade in SHADES:
            path = folder / "photos" / split / ("light" if shade > 127 else "dark")
            path.mkdir(parents=True, exist_ok=True)
            pixels = np.array([[shade + shift, shade - shift], [shade, shade]], np.uint8)
            Image.fromarray(pixels).save(path / f"{shade}&.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield folder


@pytest.fixture(scope="module")
def fragile(project):
    flags = "--model net.py:build --data photos --norm linf --eps 34/255 --attack worst-case"
    flags += " --defense confidence --budget quick --keep-adversarial --out runs/first"
    assert bench_command("run", *flags.split(), "--weights", WEIGHTS).status == 0
    return bench.Result.load("runs/first")


def findings(run):
    return key_findings(*studies_of([run]))


def changed(run, **fields):
    return replace(run, manifest=run.manifest.model_copy(update=fields))


def with_rows(run, *changes):
    pairs = zip(run.manifest.rows, changes, strict=True)
    return changed(run, rows=[row.model_copy(update=own) for row, own in pairs])


def commands(run):
    return [step.command for step in findings(run).steps if step.command]


def test_the_page_names_the_day_the_version_the_files_and_the_threshold(fragile):
    assert bench_command("report", "runs/first").status == 0
    source = Path("runs/first/report.html").read_text("utf-8")
    page = html.unescape(re.sub(r"<[^>]*>", "", source))
    manifest = fragile.manifest
    assert (datetime.now(UTC).date() - date.fromisoformat(manifest.date)).days in (0, 1)
    assert f"Measured on {manifest.date} with bench {manifest.bench_version}" in page
    assert f"Robustness of {WEIGHTS} on photos" in page and "<b>new" not in source
    assert hashlib.sha256(Path(WEIGHTS).read_bytes()).hexdigest() in page
    assert not re.search(r"(?<![:_])build", page)
    assert "up to 34 grey levels in 255" in page.partition("How robust")[0]
    assert f"probability is below {manifest.rows[1].thresholds[0].value:.3f}"[:-1] in page
    assert re.search(r"photos/test/\w+/\d+&\.png, distance", page)
    assert all(command in page for command in commands(fragile))
    assert "\nbuild," in Path("runs/first/summary.csv").read_text("utf-8")


DOUBTED = {"findings": {"masked-gradients": "seen"}}


def test_a_figure_in_doubt_is_never_the_headline(fragile):
    plain, defended = fragile.summary.query("threat == 'all'")["accuracy"]
    assert plain == 25 < defended and f"{defended:.1f}%" in findings(fragile).verdict.sentence

    one = findings(with_rows(fragile, {}, DOUBTED))
    assert "25.0% stay right" in one.verdict.sentence
    assert [figure for figure, _ in one.figures] == ["25.0%", "In doubt"]

    both = findings(with_rows(fragile, DOUBTED, DOUBTED))
    shown = str([both.verdict.sentence, both.verdict.details, both.figures, both.caveats])
    assert "25.0" not in shown and f"{defended:.1f}" not in shown and "too high" in shown
    assert both.steps[0].text.startswith("Search harder") and "quick" not in both.steps[0].command


def test_a_model_that_does_not_fit_its_data_gets_no_verdict(fragile):
    verdict = findings(changed(fragile, data_findings={"faint-inputs": "seen"})).verdict
    assert verdict.grade == "Not known" and "%" not in verdict.sentence


def test_advice_leaves_out_what_the_model_or_the_data_cannot_do(fragile):
    assert "--certify" in str(commands(fragile)) and "training data" not in str(
        findings(fragile).steps
    )
    assert "--certify" not in str(commands(changed(fragile, certifiable=[])))
    assert "harden" not in str(commands(with_rows(fragile, *[{"trainable": False}] * 2)))
    assert "train/ and test/" in findings(changed(fragile, has_training_data=False)).steps[0].text


@pytest.mark.slow
def test_the_advised_commands_run_and_the_hardened_model_is_the_next_verdict(fragile):
    advised = [shlex.split(command)[1:] for command in commands(fragile)]
    assert [words[0] for words in advised] == ["harden", "run", "run", "run"]
    for words in advised:
        short = ["--steps", 2, "--budget", "quick"] if words[0] == "harden" else []
        finished = bench_command(*words, *short, "--samples", 12)
        assert finished.status == 0 and "warning" not in finished.err, finished.err
    certified = bench.Result.load("runs/first-certified").summary.query("attack == 'certified'")
    assert certified["accuracy"].notna().all()

    hardened = bench.Result.load("runs/first-hardened")
    verdict = findings(hardened).verdict
    assert verdict.subject.entry.row.model == hardened.manifest.hardening["after"]
    assert verdict.sentence.startswith("The hardened model")
    longer, again, *_ = map(shlex.split, commands(hardened))
    assert longer[1] == "harden" and WEIGHTS in longer and "8" in longer
    assert again[again.index("--weights") + 1] == "runs/first-hardened/weights.safetensors"


def test_a_run_from_python_gets_its_class_and_calls_that_run():
    x = torch.tensor(SHADES).float()[:, None] / 255
    model = torch.nn.Linear(1, 2)
    model.load_state_dict(
        {"weight": torch.tensor([[-9.0], [9]]), "bias": torch.tensor([4.5, -4.5])}
    )
    data = {"x": x, "y": (x[:, 0] > 0.5).long(), "labels": ["dark", "light"]}
    result = bench.evaluate(model, **data, eps=0.14, attack="worst-case", budget="quick")
    assert result.manifest.rows[0].origin.python_class == "Linear"
    harden, *_, closer = commands(result)
    names = {"bench": bench, "model": model, "x_train": x + 0.001, "y_train": data["y"], **data}
    assert len(eval(closer, names).curve)
    exec(f"{harden[:-1]}, steps=2, budget='quick', samples=4)", names)
    assert names["hardened"](x).shape == (40, 2)


def test_a_command_gives_back_the_settings_that_it_was_made_from(fragile):
    settings = Settings(
        data="-my data.npz",
        model=["a.py:f", "b.onnx"],
        exclusive=False,
        eps=[0, 5, 8 / 255, 1 / 3],
        bounds=[-2.5, 1, 0, 3],
        reject_rate=[0.05, 0.2],
        target="big cat",
        seed=[0, 1],
        certify=True,
        params={"mka": {"alphas": [1, 2.5], "on": True, "name": "a b", "by": {"a b": 1}}},
    )
    stored = {"settings": settings.model_dump(mode="json")}
    stored["stated"] = list(settings.model_dump(exclude_defaults=True))
    manifest = fragile.manifest.model_copy(update=stored)
    words = shlex.split(run_command(manifest, stated_settings(manifest)))
    flags = get_command(app).commands["run"].make_context("run", words[2:]).params
    assert (
        options.settings_of({k: list(v) if isinstance(v, tuple) else v for k, v in flags.items()})
        == settings
    )
