"""The training examples learn, and distilgpt2 differentiates as it does in PyTorch."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import gradsmith as gs

for requirement in ("huggingface_hub", "matplotlib", "sklearn", "tokenizers", "tqdm"):
    pytest.importorskip(requirement, reason="needs the `examples` extra")

ROOT = Path(__file__).parents[2]
example_on = runpy.run_path(str(ROOT / "benchmarks" / "gpt2_memory.py"))["example_on"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    dtype = gs.get_default_dtype()
    yield run_example
    gs.set_default_dtype(dtype)


def numbers(pattern, text):
    return [float(number) for number in re.findall(pattern + r" ([\d.]+)", text)]


def test_digits_are_read(run):
    output = run("digits.py", "--epochs", "2", "--save", "weights")
    assert numbers("digits:", output)[0] > 95
    assert Path("digits.png").read_bytes().startswith(b"\x89PNG")
    assert gs.load("weights")["4.weight"].shape == (10, 128)


def test_oscillator_recovers_its_friction(run):
    output = run("oscillator.py", "--adam", "300", "--lbfgs", "15")
    assert numbers("friction:", output) == [pytest.approx(0.5, abs=0.05)]
    assert Path("oscillator.png").read_bytes().startswith(b"\x89PNG")


def write_tiny_gpt2(folder, words):
    from tokenizers import Tokenizer, models, pre_tokenizers

    config = {"model_type": "gpt2", "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5}
    config |= {"vocab_size": len(words), "n_positions": 8, "n_embd": 16, "n_head": 2, "n_layer": 1}
    config |= dict.fromkeys(["attn_pdrop", "resid_pdrop", "embd_pdrop"], 0.1)
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    example = example_on("gradsmith")
    gs.manual_seed(0)
    gs.save(example.transposed(example.GPT2(config).state_dict()), folder / "model.safetensors")


def test_fine_tuning_learns_a_text_and_saves_a_model_that_loads(run, tmp_path, capsys):
    words = [f"w{i}" for i in range(41)]
    write_tiny_gpt2(tmp_path, words)
    Path("text").write_text(" ".join(words * 20))
    common = ("gpt2.py", "text", "--model", ".", "--context", "8")
    output = run(*common, "--steps", "150", "--lr", "0.03", "--save", "model.safetensors")
    before, after = numbers("perplexity", output)
    assert before > 41 and after < 3
    assert numbers("perplexity", run(*common, "--steps", "1"))[0] == after
    Path("text").write_text("w1 w2")
    with pytest.raises(SystemExit):
        run(*common)
    assert "has 2 tokens" in capsys.readouterr().err


def test_distilgpt2_has_pytorchs_loss_and_gradients():
    pytest.importorskip("torch")
    ours = example_on("gradsmith")
    try:
        files = [ours.fetch(ours.MODEL, name) for name in ("tokenizer.json", "model.safetensors")]
    except OSError as error:
        pytest.skip(f"the Hugging Face hub is not reachable: {error}")
    text = "One, two, three, four, five, six, seven, eight, nine, ten, eleven, twelve"
    tokens = np.reshape(ours.Tokenizer.from_file(files[0]).compile().encode(text).ids[:22], (2, 11))
    results = []
    # PyTorch runs in float64, so that the rounding measured is ours alone.
    for example, cast in [(ours, "float"), (example_on("torch"), "double")]:
        model = getattr(example.pretrained().eval(), cast)()
        loss = model(example.torch.tensor(tokens))
        loss.backward()
        results.append((loss.item(), {k: p.grad.numpy() for k, p in model.named_parameters()}))
    (loss, grads), (expected_loss, expected_grads) = results
    # Guessing gives log(50257) = 10.8, as would weights that both sides had loaded wrongly.
    assert loss == pytest.approx(expected_loss, rel=1e-5) and loss < 3
    assert grads.keys() == expected_grads.keys() and len(grads) == 76
    for name, expected in expected_grads.items():
        assert np.abs(grads[name] - expected).max() <= 1e-4 * np.abs(expected).max(), name
