"""R's mclust, with its default choice among covariance models."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

_SCRIPT = """
suppressMessages(library(mclust))
for (folder in commandArgs(TRUE)) {
  read <- function(name) as.matrix(read.table(file.path(folder, name)))
  fit <- Mclust(read("train"), G = 2, verbose = FALSE)
  cat(predict(fit, read("test"))$classification - 1, "\\n")
}
"""


def two_cluster_labels(pairs):
    """For each (train, test) pair, the test events' labels from a fit of two clusters."""
    with tempfile.TemporaryDirectory() as root:
        script = Path(root) / "fit.R"
        script.write_text(_SCRIPT)
        folders = [Path(root) / str(index) for index in range(len(pairs))]
        for folder, (train, test) in zip(folders, pairs, strict=True):
            folder.mkdir()
            np.savetxt(folder / "train", train)
            np.savetxt(folder / "test", test)
        output = subprocess.check_output(["Rscript", script, *folders], text=True)
    return [np.array(line.split(), dtype=int) for line in output.splitlines()]
