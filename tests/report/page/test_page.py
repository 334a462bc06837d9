import html
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

pytestmark = pytest.mark.slow

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
# The page's policy allows no script, so this one looks at it from an enclosing page.
# At half its own width, a chart's text is 10 pixels high.
PROBE = """<!doctype html><meta charset="utf-8"><pre></pre>
<iframe src="report.html" width="375" onload="
  const page = this.contentDocument, root = page.documentElement;
  page.querySelectorAll('details').forEach(fold => fold.open = true);
  document.querySelector('pre').textContent = [
    'decoded ' + [...page.images].filter(image => image.naturalWidth > 0).length,
    'overflow ' + (root.scrollWidth - root.clientWidth),
    'scripts ' + page.scripts.length,
    'shrunk ' + [...page.querySelectorAll('picture img')]
      .filter(chart => chart.width < chart.naturalWidth / 2).length,
    page.body.innerText,
  ].join(';')"></iframe>"""


@pytest.fixture(scope="module")
def folder(command, tmp_path_factory, sweep, multi_label):
    out = tmp_path_factory.mktemp("report")
    folders = [run.folder for run in (*sweep.low, *sweep.high, multi_label)]
    assert command("report", *folders, folders[0], "--out", out) == 0
    return out


def test_the_page_compares_what_compares_and_says_what_does_not(folder, multi_label):
    page = html.unescape((folder / "report.html").read_text("utf-8"))
    assert "Comparison of 4 runs" in page and page.count("For its own figures") == 1
    assert "2 runs (seeds 0, 1; splits 0, 1)" in page
    assert "Worst case against clean rejection" in page
    assert f"against {multi_label.folder}. They differ in task" in page
    assert "[n/a] worst-case" in page


def test_the_page_has_each_runs_diagnostics_and_settings(folder, sweep):
    page = html.unescape((folder / "report.html").read_text("utf-8"))
    diagnostics = [diagnostic for run in sweep.high for diagnostic in run.diagnostics]
    assert page.index("[rejects-clean]") < page.index("<img") < page.index("<table")
    assert diagnostics and all(str(diagnostic) in page for diagnostic in diagnostics)
    assert all(run.manifest.protocol["data"] in page for run in sweep.high)


def test_the_page_needs_no_other_file_and_each_figure_is_also_pdf_and_png(folder):
    page = (folder / "report.html").read_text("utf-8")
    sources = re.findall(r'(?:src|srcset|href)="(.{0,14})', page)
    assert set(sources) == {"data:image/png"}
    named = re.findall(r"figures/(\S+)\.pdf", page)
    assert len(named) == len({*named}) == len(list(folder.glob("figures/*.png")))
    for stem in named:
        assert (folder / "figures" / f"{stem}.pdf").read_bytes().startswith(b"%PDF")
        assert (folder / "figures" / f"{stem}.png").read_bytes().startswith(b"\x89PNG")


def test_chromium_shows_every_part_and_a_users_text_as_text(folder, sweep, multi_label, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("needs chromium on PATH")
    # As srcdoc the page shares the probe's origin, and has no folder to load anything from.
    page = (folder / "report.html").read_text("utf-8")
    probe = tmp_path / "probe.html"
    probe.write_text(PROBE.replace('src="report.html"', f'srcdoc="{html.escape(page)}"'), "utf-8")
    flags = [*FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    dom = subprocess.run(
        [browser, *flags, "--dump-dom", probe.as_uri()],
        capture_output=True, encoding="utf-8", check=True,
    ).stdout  # fmt: skip
    seen = html.unescape(re.search(r"<pre>(.*?)</pre>", dom, re.S)[1])
    assert seen.startswith(f"decoded {page.count('<img')};overflow 0;scripts 0;shrunk 0")
    assert f"Run {multi_label.folder}" in seen
    for worst in sweep.low[0].summary.query("threat == 'all'").itertuples():
        assert f"{worst.accuracy:.1f}\t{worst.ci_low:.1f}–{worst.ci_high:.1f}" in seen
    assert "[rejects-clean]" in seen and f"\n{multi_label.manifest.labels[0]}\t" in seen


def test_a_comparison_also_comes_as_csv_markdown_and_latex(folder, sweep):
    values = [run.summary.query("attack == 'worst-case'")["accuracy"].iloc[1] for run in sweep.high]
    mean = f"{np.mean(values):.1f}"
    for suffix in ("csv", "md", "tex"):
        lines = (folder / f"comparison.{suffix}").read_text("utf-8").splitlines()
        assert mean in next(line for line in lines if "Reject rate 0.3: Net (Rej)" in line)


def test_an_unfinished_run_gets_a_page_that_says_so(command, sweep, tmp_path):
    unfinished = shutil.copytree(sweep.low[0].folder, tmp_path / "run")
    for path in unfinished.glob("records/*"):
        path.unlink()
    assert command("report", unfinished) == 1
    assert "failed or not finished" in (unfinished / "report.html").read_text("utf-8")
    assert command("report", unfinished) == 1  # its own files may be replaced


def test_a_users_own_page_is_not_overwritten(command, multi_label, tmp_path, capsys):
    (tmp_path / "report.html").write_text("mine")
    assert command("report", multi_label.folder, "--out", tmp_path) == 2
    assert "Give another --out" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_folder_without_a_run_is_bad_input(command, tmp_path, capsys):
    assert command("report", tmp_path) == 2
    assert "holds no run" in capsys.readouterr().err
