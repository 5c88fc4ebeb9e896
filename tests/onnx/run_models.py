"""Checks exported models with ONNX's checker, and runs them in ONNX Runtime.

usage: run_models.py BUILD_FOLDER
"""

import json
import math
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

BUILD = Path(sys.argv.pop(1)).resolve()
BOUND = 1e-4
OPERATORS = {"rnn": "RNN", "rnn_relu": "RNN", "lstm": "LSTM", "gru": "GRU"}
OPERATORS |= {"gru_reset_before": "GRU", "layer_norm_lstm": "Scan"}


class Model:
    """Feeds each state's output back in."""

    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        self.inputs = {each.name: each for each in self.session.get_inputs()}
        self.outputs = [each.name for each in self.session.get_outputs()]

    def reset(self, batch):
        states = [each for name, each in self.inputs.items() if name + "_out" in self.outputs]
        self.state = {s.name: np.zeros((s.shape[0], batch, s.shape[2]), np.float32) for s in states}

    def step(self, given):
        types = {"tensor(int64)": np.int64, "tensor(float)": np.float32}
        given = given | self.state
        feed = {name: np.asarray(given[name], types[i.type]) for name, i in self.inputs.items()}
        results = dict(zip(self.outputs, self.session.run(None, feed), strict=True))
        self.state = {name: results[name + "_out"] for name in self.state}
        return results


def arrays(described):
    return {name: np.reshape(each["values"], each["shape"]) for name, each in described.items()}


class Exports(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_program(self, program, *arguments):
        command = [BUILD / program, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def test_cells_and_operations_give_cairnns_results(self):
        self.run_program("tests/bin/write_onnx_models", ".")
        paths, worst = sorted(self.folder.glob("*.onnx")), 0
        self.assertGreater(len(paths), 40)
        for path in paths:
            with self.subTest(path.stem):
                model = Model(path)
                runs = json.loads(path.with_suffix(".json").read_text())
                for batch, calls in zip((1, 3), runs, strict=True):
                    model.reset(batch)
                    for call in calls:
                        results = model.step(arrays(call["inputs"]))
                        for name, expected in arrays(call["outputs"]).items():
                            self.assertEqual(results[name].shape, expected.shape)
                            np.testing.assert_allclose(results[name], expected, 0, BOUND)
                            worst = max(worst, np.abs(results[name] - expected).max())
        print(f"{len(paths)} models differ by at most {worst:.1e}")

    def test_the_command_exports_every_cell_with_its_loss(self):
        text = "".join(chr(97 + i * i % 23) for i in range(2000))
        (self.folder / "text.txt").write_text(text)
        for index, (cell, operator) in enumerate(OPERATORS.items()):
            with self.subTest(cell):
                sizes = ["--hidden_size=12", f"--embedding_size={index % 2 * 5}", "--num_epochs=2"]
                data, run = "--data_file=text.txt", f"--init_dir={cell}"
                flags = [data, f"--model={cell}", f"--output_dir={cell}", "--learning_rate=0.02"]
                self.run_program("bin/cairnn", "train", "--device=cpu", *flags, *sizes)
                self.run_program("bin/cairnn", "export", run, "--to=onnx", "--output=served")
                scored = self.run_program("bin/cairnn", "eval", run, data, "--split=all", "--json")

                path = self.folder / "served/model.onnx"
                self.assertIn(operator, [node.op_type for node in onnx.load(path).graph.node])
                model = Model(path)
                states = ["h", "c"] if cell.endswith("lstm") else ["h"]
                self.assertEqual(list(model.inputs), ["ids", *states])
                self.assertEqual(model.inputs["ids"].shape, ["steps", "batch"])
                vocabulary = json.loads((self.folder / "served/vocab.json").read_text())
                ids = np.array([[vocabulary[letter]] for letter in text])
                model.reset(1)
                pieces = [model.step({"ids": each}) for each in np.split(ids[:-1], [1, 8, 700])]
                logits = np.concatenate([piece["logits"][:, 0] for piece in pieces]).astype(float)
                chosen = np.take_along_axis(logits, ids[1:], 1)[:, 0]
                loss = np.mean(np.log(np.exp(logits).sum(1)) - chosen)
                self.assertAlmostEqual(loss, math.log(json.loads(scored)["ppl"]), delta=BOUND)

    def test_the_forecaster_has_the_error_that_it_printed(self):
        series = np.sin(np.arange(500) / 4) * 3 + np.arange(500) % 24 / 9
        rows = "".join(f"{hour},{value}\n" for hour, value in enumerate(series))
        (self.folder / "series.csv").write_text("date,load\n" + rows)
        printed = json.loads(self.run_program("bin/forecast", "series.csv", "run"))["test_mse"]
        series = (series - series[:300].mean()) / series[:300].std()
        windows = np.lib.stride_tricks.sliding_window_view(series[400 - 96 :], 192).T
        model = Model(self.folder / "run/forecast.onnx")
        model.reset(0)
        error = np.mean((model.step({"past": windows[:96]})["future"] - windows[96:]) ** 2)
        self.assertAlmostEqual(error, printed, delta=BOUND)


if __name__ == "__main__":
    unittest.main()
