import re
from pathlib import Path

import numpy as np
import pandas as pd
from jupyter_client.manager import run_kernel

README = Path(__file__).parents[2] / "README.md"


def test_the_readmes_example_runs_in_a_jupyter_kernel(tmp_path, rng):
    masses = np.concatenate([rng.uniform(100, 200, 2200), rng.normal(125, 1, 50)])
    columns = {"type": [0] * 2000 + [2] * 250, "invMass": masses, "weight": 0.1}
    pd.DataFrame(columns).to_csv(tmp_path / "newData.csv", index=False)
    example = re.search(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)[1]
    # The kernel must do with what `fastpem[all]` and ipykernel bring.
    hiding = "import sys; sys.modules.update(dict.fromkeys(['ipywidgets', 'pandas', 'polars']))"
    messages = []
    with run_kernel(cwd=tmp_path) as kernel:
        for cell in (hiding, example):
            reply = kernel.execute_interactive(cell, output_hook=messages.append, timeout=600)
            assert reply["content"]["status"] == "ok", reply["content"]
    printed = "".join(message["content"].get("text", "") for message in messages)
    assert re.search(r"invMass +at 12[45]\.", printed)
    assert "Warning" not in printed
    assert (tmp_path / "higgs.png").exists()
