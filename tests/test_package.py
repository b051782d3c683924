import ast
import re
from pathlib import Path

import pytest

from fastpem.commands.demo import demo

ROOT = Path(__file__).parent.parent
LAYERS = ["commands", "report", "inference", "fitting", "model", "events", "kernels"]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    forbidden = [f"fastpem.{higher}" for higher in LAYERS[: LAYERS.index(layer)]]
    forbidden += ["numba", "llvmlite"] * (layer != "kernels")
    for path in (ROOT / "fastpem" / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", ""), *(alias.name for alias in node.names)]
                assert not any(name.startswith(tuple(forbidden)) for name in names), path


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_examples_run_and_links_resolve(page):
    text, namespace = page.read_text(encoding="utf-8"), {}
    for example in re.findall(r"```python\n(.*?)```", text, flags=re.DOTALL):
        exec(example, namespace)
    for link in re.findall(r"\]\(([\w/.-]+\.md)", text):
        assert (page.parent / link).exists()


def test_the_demo_prints_the_estimate_beside_the_truth(capsys):
    demo(seed=2)
    output = capsys.readouterr().out
    assert "none of 200 toys" in output
    estimate, truth = map(int, re.search(r"signal events +(\d+) +(\d+)", output).groups())
    assert estimate == pytest.approx(truth, abs=70)
