import ast
import doctest
import inspect
import re
import shlex
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastpem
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


def write_four_leptons(path):
    """A stand-in with the columns of the ATLAS file, which is not in this repository."""
    rng = np.random.default_rng(0)
    columns = {"type": rng.choice([0, 0, 2], 900), "invMass": rng.uniform(100, 200, 900)}
    pd.DataFrame(columns).assign(weight=0.01).to_csv(path, index=False)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *handler: None)
    write_four_leptons(tmp_path / "newData.csv")
    text, namespace = page.read_text(encoding="utf-8"), {}
    for language, example in re.findall(r"```(python|sh)\n(.*?)```", text, flags=re.DOTALL):
        if language == "python" and "__main__" not in example:
            exec(example, namespace)
        elif example.startswith("fastpem ") and "$" not in example:
            main(shlex.split(example.replace("\\\n", ""))[1:])
    for link in re.findall(r"\]\(([\w/.-]+\.(?:md|png))", text):
        assert (page.parent / link).exists()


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
