import ast
import doctest
import inspect
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import fastpem
from benchmarks.studies import public_data
from fastpem.__main__ import main
from fastpem.commands.demo import demo

ROOT = Path(__file__).parent.parent
LAYERS = [
    "commands",
    "report",
    "interpretation",
    "inference",
    "sidebands",
    "differences",
    "systematics",
    "signal",
    "bumps",
    "counting",
    "permutation",
    "background",
    "mixture",
    "em",
    "model",
    "events",
    "kernels",
]
NUMBER = r"(-?\d+(?:\.\d+)?(?:e-?\d+)?)"
COMMON = {"rng", "progress"}
DOCUMENTED_CALLS = [
    name
    for name in fastpem.__all__
    if inspect.isfunction(getattr(fastpem, name)) and name != "load"
]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    forbidden = [f"fastpem.{higher}." for higher in LAYERS[: LAYERS.index(layer)]]
    forbidden += ["numba", "llvmlite"] * (layer != "kernels")
    for path in (ROOT / "fastpem" / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", ""), *(alias.name for alias in node.names)]
                assert not any(name.startswith(tuple(forbidden)) for name in names), path


@pytest.fixture
def style_of_its_own():
    with matplotlib.rc_context():
        yield


def write_four_leptons(path):
    """A stand-in with the columns of the ATLAS file, which is not in this repository."""
    rng = np.random.default_rng(0)
    columns = {"type": rng.choice([0, 0, 2], 900), "invMass": rng.uniform(100, 200, 900)}
    pd.DataFrame(columns).assign(weight=0.01).to_csv(path, index=False)


def assert_reads_alike(printed, shown):
    """The same words, and nearly the same numbers, since another CPU may round differently."""
    ours, theirs = (re.split(NUMBER, text.replace(",", "")) for text in (printed, shown))
    assert ours[::2] == theirs[::2]
    assert [*map(float, ours[1::2])] == pytest.approx([*map(float, theirs[1::2])], 0.1, 0.011)


@pytest.mark.usefixtures("style_of_its_own")
@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_examples_print_what_is_shown_and_links_resolve(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *handler: None)
    text, namespace = page.read_text(encoding="utf-8"), {}
    has_stand_in = "newData.csv" in text and "FASTPEM_DATA" not in os.environ
    if has_stand_in:
        write_four_leptons(tmp_path / "newData.csv")
    elif "newData.csv" in text:
        shutil.copy(public_data.folder("atlas_zz4l") / "newData.csv", tmp_path)
    for language, example in re.findall(r"```(python|sh|text)\n(.*?)```", text, flags=re.DOTALL):
        if language == "python" and "__main__" not in example:
            capsys.readouterr()
            exec(example, namespace)
        elif language == "text" and (printed := capsys.readouterr().out) and not has_stand_in:
            assert_reads_alike(printed, example)
        elif example.startswith("fastpem ") and "$" not in example:
            main(shlex.split(example.replace("\\\n", ""))[1:])
    for link in re.findall(r"\]\(([\w/.-]+\.(?:md|png))", text):
        assert (page.parent / link).exists()
    for link, anchor in re.findall(r"\]\(([\w/.-]+\.md)?#([\w-]+)\)", text):
        target = (page.parent / link).read_text(encoding="utf-8") if link else text
        headings = re.findall(r"^#+ (.*)", target.lower(), flags=re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in headings]


@pytest.mark.parametrize("name", DOCUMENTED_CALLS)
def test_a_public_call_names_its_parameters_and_has_an_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    call = getattr(fastpem, name)
    assert set(inspect.signature(call).parameters) <= {*re.findall(r"\w+", call.__doc__), *COMMON}
    (example,) = doctest.DocTestFinder().find(call, globs={})
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.slow
def test_the_demo_prints_the_estimate_beside_the_truth(capsys, monkeypatch):
    search = fastpem.search  # Five sigma would only take longer.
    monkeypatch.setattr(fastpem, "search", lambda *a, **k: search(*a, **k | {"max_sigma": 2.8}))
    demo(seed=2)
    output = capsys.readouterr().out
    assert "counted by splitting" in output
    estimate, truth = map(int, re.search(r"signal events +(\d+) +(\d+)", output).groups())
    assert estimate == pytest.approx(truth, abs=20)


def test_the_import_leaves_out_the_slow_parts_of_scipy():
    """SciPy loads them on first use, if they are written as `scipy.optimize.minimize`."""
    code = "import fastpem, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    slow = {f"scipy.{part}" for part in ("interpolate", "ndimage", "optimize", "spatial", "stats")}
    assert "fastpem.sidebands.conditional" in loaded
    assert not slow.intersection(loaded)
