"""sockeye's own commands, on a language pair in which a translation is the sentence itself."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from harness import library

COMMAND = """\
import runpy, sys
from harness import library
ours = sys.argv.pop(1) == "ours"
runpy.run_module("sockeye." + sys.argv.pop(1), run_name="__main__")
library.assert_loaded(ours=ours)
"""
SMALL = "--num-layers 1 --num-embed 32 --batch-size 32 --batch-type sentence --max-seq-len 8"
SMALL += " --max-updates 500 --checkpoint-interval 250 --initial-learning-rate 0.005"
SMALL += " --decode-and-evaluate 0"
TRANSFORMER = "--transformer-model-size 32 --transformer-attention-heads 2"
TRANSFORMER += " --transformer-feed-forward-num-hidden 64"
MODELS = {
    "1.18 transformer": ("1.18.106", TRANSFORMER),
    "1.18 rnn": ("1.18.106", "--encoder rnn --decoder rnn --rnn-num-hidden 32"),
    "2.3 transformer": ("2.3.24", TRANSFORMER),
}


def sockeye(version, whose, arguments, folder):
    path = os.pathsep.join([str(Path(sys.prefix) / f"sockeye-{version}"), str(library.TESTS)])
    environment = os.environ | {"PYTHONPATH": path}
    if whose != "ours":
        environment |= library.STOCK_ENVIRONMENT
        del environment["MXNET_LIBRARY_PATH"]
    command = [sys.executable, "-c", COMMAND, whose, *arguments.split(), "--use-cpu"]
    done = subprocess.run(
        command, env=environment, cwd=folder, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


@pytest.mark.parametrize("model", MODELS)
def test_sockeye_trains_and_translates(model, tmp_path):
    version, options = MODELS[model]
    random = np.random.default_rng(0)
    sentences = [" ".join(random.choice([*"abcdefgh"], random.integers(2, 7))) for _ in range(2050)]
    (tmp_path / "train").write_text("\n".join(sentences[50:]) + "\n")
    (tmp_path / "test").write_text("\n".join(sentences[:50]) + "\n")
    files = "-s train -t train -vs test -vt test -o model"
    sockeye(version, "ours", f"train {files} {SMALL} {options}", tmp_path)

    translate = "translate -m model -i test --batch-size 8 --output-type translation_with_score"
    ours, theirs = (
        [line.split("\t") for line in sockeye(version, whose, translate, tmp_path).splitlines()]
        for whose in ("ours", "1.9.1")
    )
    texts = [text for _, text in ours]
    assert texts == [text for _, text in theirs]
    scores = [[float(score) for score, _ in lines] for lines in (ours, theirs)]
    np.testing.assert_allclose(*scores, atol=2e-3)
    assert sum(map(str.__eq__, texts, sentences)) >= 40
