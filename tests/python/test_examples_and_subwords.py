"""Models of examples and of subwords, against stock PyTorch, SentencePiece and TensorBoard."""

import json
import math
import random

import cairnn
import pytest
import sentencepiece
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

WORDS = ["stone", "stones", "cairn", "of", "the", "*weighs*", "<b>", "42", "é", "石"]
TINY = ["--hidden_size=12", "--device=cpu", "--threads=1", "--learning_rate=0.02"]


@pytest.fixture(scope="module")
def lines():
    chance = random.Random(0)
    return [" ".join(chance.choices(WORDS, k=chance.randint(1, 6))) for _ in range(400)]


@pytest.fixture(scope="module", params=["chars", "bpe:300"])
def folder(request, command, lines, tmp_path_factory):
    """Holds lines.txt, a run on its lines, and that run's export."""
    folder = tmp_path_factory.mktemp("lines")
    (folder / "lines.txt").write_text("\n".join(lines), encoding="utf-8")
    model = ["--examples=lines", f"--tokenizer={request.param}", "--tie_weights", "--num_epochs=3"]
    command(
        "train", "--data_file", folder / "lines.txt", "--output_dir", folder / "run", *model, *TINY
    )
    command("export", "--init_dir", folder / "run", "--output", folder / "exported")
    return folder


class Stock(torch.nn.Module):
    """An export, in stock modules with tied weights."""

    def __init__(self, exported):
        super().__init__()
        self.vocab = json.loads((exported / "vocab.json").read_text())
        tokenizer = exported / "tokenizer.model"
        self.pieces = tokenizer.exists() and sentencepiece.SentencePieceProcessor(str(tokenizer))
        self.embedding = torch.nn.Embedding(len(self.vocab), 12)
        self.rnn = torch.nn.LSTM(12, 12, 2)
        self.output = torch.nn.Linear(12, len(self.vocab))
        self.output.weight = self.embedding.weight
        self.load_state_dict(load_file(exported / "model.safetensors"))

    def losses(self, line):
        inner = self.pieces.encode(line) if self.pieces else [self.vocab[c] for c in line]
        ids = torch.tensor([self.vocab["</s>"], *inner, self.vocab["</s>"]])
        logits = self.output(self.rnn(self.embedding(ids[:-1]))[0])
        return torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")


def test_scores_are_pytorchs(folder, command, lines):
    stock = Stock(folder / "exported")
    losses = [stock.losses(line).detach() for line in lines]
    expected = pytest.approx([each.mean().item() for each in losses], rel=1e-4)
    words = ["eval", "--init_dir", folder / "run", "--device=cpu", "--json"]
    by_line = json.loads(command(*words, "--per_line"))["lines"]
    assert [line["loss"] for line in by_line] == expected
    assert [line["predictions"] for line in by_line] == [len(each) for each in losses]

    bits = torch.cat(losses).sum().item() / math.log(2) / sum(len(line) + 1 for line in lines)
    assert json.loads(command(*words))["bpc"] == pytest.approx(bits, rel=1e-5)
    model = cairnn.LanguageModel(folder / "run")
    assert model.score(lines) == expected
    with (folder / "lines.txt").open(encoding="utf-8") as file:
        assert model.score_lines(file) == expected


def test_a_step_on_packed_examples_is_pytorchs_on_separate_ones(folder, command, tmp_path):
    stock = Stock(folder / "exported")
    some = ["the stone of the cairn", "42", "stones é 石"]
    losses = torch.cat([stock.losses(line) for line in some])
    losses.mean().backward()
    (tmp_path / "some.txt").write_text("\n".join(some), encoding="utf-8")
    places = ["--init_model", folder / "exported", "--data_file", tmp_path / "some.txt"]
    batch = [
        "--train_frac=1",
        "--valid_frac=0",
        "--batch_size=1",
        f"--num_unrollings={len(losses)}",
    ]
    command("train", *places, "--output_dir", tmp_path / "run", *batch, "--max_steps=1", *TINY)

    saved = cairnn.load(tmp_path / "run")
    for name, parameter in stock.named_parameters():
        moment = saved[name.replace(".", "/") + "/.slot/trainer/optimizer/m"]
        assert moment * 10 == pytest.approx(parameter.grad.numpy(), abs=1e-5), name


def test_samples_are_those_of_the_command(folder, command, tmp_path):
    model = cairnn.LanguageModel(folder / "run")
    words = ["sample", "--init_dir", folder / "run", "--seed=3", "--num_samples=4", "--json"]
    samples = json.loads(command(*words))["samples"]
    assert model.sample(num_samples=4, seed=3) == [each["text"] for each in samples]

    (tmp_path / "prompts").write_text("the st\nof\n")
    samples = json.loads(command(*words, "--prompts", tmp_path / "prompts", "--stop=n"))["samples"]
    made = model.sample(["the st", "of"], num_samples=4, stop="n", seed=3)
    assert made == [each["text"] for each in samples]
    assert made[3].startswith("the st") and made[4].startswith("of")


def test_lines_with_nothing_or_a_break_in_them(folder):
    model = cairnn.LanguageModel(folder / "run")
    assert math.isnan(model.score_lines(["of", " \r\n"])[1])
    with pytest.raises(ValueError, match="index 1 has a line break"):
        model.score_lines(["of", "of\nthe"])
    with pytest.raises(ValueError, match="at least 1 character"):
        model.score("")


def test_tensorboard_shows_each_validations_samples_as_plain_text(folder):
    events = EventAccumulator(
        str(folder / "run/tensorboard_log/samples"), tensor_size_guidance={"text": 0}
    )
    events.Reload()
    assert list(events.PluginTagToContent("text")) == ["sample"]
    curves = map(json.loads, (folder / "run/metrics.jsonl").read_text().splitlines())
    samples = events.Tensors("sample")
    assert [each.step for each in samples] == [c["step"] for c in curves if c["split"] == "valid"]
    for each in samples:
        html = markdown_to_safe_html(each.tensor_proto.string_val[0])
        assert html.startswith("<pre><code>") and html.count("<") == 4
