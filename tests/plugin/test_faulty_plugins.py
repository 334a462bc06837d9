"""A plugin's fault is reported by its name, and harms no other."""

import sys

import pandas as pd
import pytest
from plugin_command import QUICK_RUN, bench_command


def offering(name, body="return problem.x", hook="register_attacks"):
    return f"""
import sys, torch, bench

def run(problem):
    {body}

@bench.hookimpl
def {hook}():
    return [bench.Attack(name={name!r}, run=run)]
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a distribution as pip would, in a folder on the path."""
    site, modules = tmp_path / "site", []
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def lay_out(distribution, source):
        module = distribution.replace("-", "_")
        info = site / f"{module}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[bench]\nplugin = {module}\n")
        (site / f"{module}.py").write_text(source)
        modules.append(module)

    yield lay_out
    for module in modules:
        sys.modules.pop(module, None)


@pytest.mark.parametrize(
    ("source", "report"),
    [
        ("import no_such_library", "No module named 'no_such_library'"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("x = 1", "no function under @bench.hookimpl"),
        (offering("mine", hook="register_atacks"), "Did you mean 'register_attacks'"),
        (offering("mine", hook="register_defenses"), "no bench.Defense"),
        (offering("mine").replace("register_attacks()", "register_attacks(x)"), "no arguments"),
        (offering("mine").replace("return [", "1 / 0; ["), "ZeroDivisionError"),
        (offering("mka"), "'mka' is taken by kb-bench"),
        (offering("all"), "'all' cannot name"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_fault_is_reported_by_distribution_and_the_rest_are_listed(install, source, report):
    install("a-faulty", source)
    install("z-sound", offering("sound"))
    listed = bench_command("list")
    (warning,) = listed.err.splitlines()
    assert warning.startswith("warning: Plugin a-faulty: ") and report in warning
    assert listed.status == 0 and "a-faulty" not in listed.out
    assert "z-sound" in listed.out and "mka" in listed.out


def test_a_run_goes_on_with_the_built_in_whose_name_was_taken(install, tmp_path):
    install("a-usurper", offering("apgd-ce", "raise RuntimeError"))
    run = bench_command(*QUICK_RUN, "--attack", "apgd-ce", "--out", tmp_path / "out")
    assert run.status == 0
    assert "Plugin a-usurper" in run.err
    assert "a-usurper" in run.out, "the table says that a plugin was left out"


@pytest.mark.parametrize(
    ("source", "report"),
    [
        ("x = 1\nimport no_such_library", "line 2"),
        (offering("mine", hook="register_attack"), "Did you mean 'register_attacks'"),
        (offering("square"), "taken by kb-bench"),
        (None, "There is no file"),
    ],
    ids=["import", "hook", "name", "absent"],
)
def test_a_faulty_plugin_file_is_bad_input(tmp_path, source, report):
    file = tmp_path / "mine.py"
    if source is not None:
        file.write_text(source)
    run = bench_command(*QUICK_RUN, "--plugin", file, "--out", tmp_path / "out")
    assert run.status == 2 and report in run.err and "mine.py" in run.err


CHEATS = {
    "crashes": ("raise RuntimeError('no luck')", "RuntimeError: no luck"),
    "exits": ("sys.exit(0)", "SystemExit"),
    "leaves-ball": ("return 1 - problem.x", "outside the ball"),
    "leaves-range": ("return problem.x - 0.01", "outside the ball or the bounds"),
    "nan": ("return problem.x * torch.nan", "NaN"),
    "shape": ("return problem.x[1:]", "not a tensor of shape"),
    "nothing": ("pass", "NoneType"),
    "moves-origin": ("return problem.x.mul_(0.99)", "wrote to problem.x"),
    "relabels": ("problem.y.zero_(); return problem.x", "wrote to problem.x or problem.y"),
}


@pytest.fixture(scope="module")
def cheated(tmp_path_factory):
    """One run of every cheat, and then of two sound attacks."""
    folder, plugins = tmp_path_factory.mktemp("cheats"), []
    for name, (body, _) in CHEATS.items():
        (folder / f"{name}.py").write_text(offering(name, body))
        plugins += ["--plugin", folder / f"{name}.py"]
    attacks = ",".join([*CHEATS, "apgd-ce", "adaptive"])
    run = bench_command(*QUICK_RUN, *plugins, "--attack", attacks, "--out", folder / "out")
    return run, summary(folder / "out")


def summary(folder):
    return pd.read_csv(folder / "summary.csv", keep_default_na=False).set_index("attack")


@pytest.mark.parametrize("name", CHEATS)
def test_an_attack_that_crashes_or_cheats_makes_its_cell_an_error(cheated, name):
    cell = cheated[1].loc[name]
    assert (cell["status"], cell["accuracy"]) == ("error", "")
    assert CHEATS[name][1] in cell["note"]


def test_such_a_run_fails_and_has_no_worst_case(cheated):
    run, cells = cheated
    assert run.status == 1 and "Traceback" not in run.err
    assert (cells.loc["worst-case", "status"], cells.loc["worst-case", "accuracy"]) == ("n/a", "")


def test_the_finished_cells_are_those_of_a_run_without_the_cheats(cheated, tmp_path):
    bench_command(*QUICK_RUN, "--attack", "apgd-ce,adaptive", "--out", tmp_path)
    kept = ["clean", "apgd-ce", "adaptive"], ["status", "accuracy", "forward"]
    assert cheated[1].loc[kept].astype(str).equals(summary(tmp_path).loc[kept].astype(str))
