"""Fine-tune distilgpt2 on a text file, and show what it writes before and after.

    python examples/gpt2.py book.txt [--steps 30] [--prompt "Once"] [--save tuned.safetensors]

`--model` takes another GPT-2 from the Hugging Face hub, or a folder with its config.json,
model.safetensors and tokenizer.json.
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import CompiledTokenizer, Tokenizer
from tqdm import tqdm

import gradsmith as torch
from gradsmith import nn
from gradsmith.nn import functional as F
from gradsmith.utils.data import DataLoader, RandomSampler, TensorDataset

MODEL = "distilbert/distilgpt2"


class Block(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, eps = config["n_embd"], config["layer_norm_epsilon"]
        self.heads, self.attention_dropout = config["n_head"], config["attn_pdrop"]
        self.ln_1, self.ln_2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}
        )
        self.drop = nn.Dropout(config["resid_pdrop"])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.attn.c_attn(self.ln_1(x)).chunk(3, -1)
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        dropout = self.attention_dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)
        x = x + self.drop(self.attn.c_proj(mixed.transpose(1, 2).flatten(2)))
        hidden = F.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh")
        return x + self.drop(self.mlp.c_proj(hidden))


class GPT2(nn.Module):
    """Its attributes are named as in the hub's files. The head shares the embedding's weight."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.wte = nn.Embedding(config["vocab_size"], config["n_embd"])
        self.wpe = nn.Embedding(config["n_positions"], config["n_embd"])
        self.drop = nn.Dropout(config["embd_pdrop"])
        self.h = nn.Sequential(*(Block(config) for _ in range(config["n_layer"])))
        self.ln_f = nn.LayerNorm(config["n_embd"], config["layer_norm_epsilon"])

    def features(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.wte(tokens) + self.wpe(torch.arange(tokens.shape[1]))
        return self.ln_f(self.h(self.drop(x)))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """The mean loss of predicting each token from those before it."""
        logits = F.linear(self.features(tokens[:, :-1]), self.wte.weight)
        return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    def generate(self, tokens: list[int], count: int) -> list[int]:
        """Continue `tokens`, drawing each from the 40 likeliest."""
        tokens = list(tokens)
        with torch.no_grad():
            for _ in range(count):
                last = self.features(torch.tensor([tokens[-self.wpe.num_embeddings :]]))[0, -1]
                logits, candidates = F.linear(last, self.wte.weight).topk(40)
                tokens.append(candidates[torch.multinomial(logits.softmax(0), 1)].item())
        return tokens


def fetch(model: str, name: str) -> Path:
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def transposed(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The hub stores the matrices of the blocks as (in, out), and `nn.Linear` as (out, in)."""
    return {k: w.t() if k.startswith("h.") and w.dim() == 2 else w for k, w in weights.items()}


def pretrained(name: str = MODEL) -> GPT2:
    config = json.loads(fetch(name, "config.json").read_text())
    if (config.get("model_type"), config.get("activation_function")) != ("gpt2", "gelu_new"):
        raise ValueError(f"{name} is not a GPT-2 model")
    stored = torch.load(fetch(name, "model.safetensors"))
    weights = {key.removeprefix("transformer."): value for key, value in stored.items()}
    model = GPT2(config)
    # The file also holds each block's causal mask, which is no weight.
    model.load_state_dict(transposed({key: weights[key] for key in model.state_dict()}))
    return model


def fine_tune(model: GPT2, windows: torch.Tensor, steps: int, batch: int, lr: float) -> None:
    data = TensorDataset(windows)
    loader = DataLoader(data, batch, sampler=RandomSampler(data, num_samples=steps * batch))
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    model.train()
    for (tokens,) in (bar := tqdm(loader, unit="step")):
        loss = model(tokens)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        bar.set_postfix(loss=loss.item())


def report(
    title: str, model: GPT2, tokenizer: CompiledTokenizer, held_out: torch.Tensor, prompt: list[int]
) -> None:
    model.eval()
    with torch.no_grad():
        loss = sum(model(window[None]).item() for window in held_out) / len(held_out)
    print(f"{title}: perplexity {math.exp(loss):.1f} on text held out from training")
    print(tokenizer.decode(model.generate(prompt, 40)), end="\n\n")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--steps", type=positive, default=30)
    parser.add_argument("--batch", type=positive, default=4)
    parser.add_argument("--context", type=positive, default=64, help="tokens in a sample")
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--prompt", help="by default, the start of the held-out text")
    parser.add_argument("--save", type=Path, help="write the weights, in the hub's layout")
    options = parser.parse_args()
    if options.save and not options.save.parent.is_dir():
        parser.error(f"the folder {options.save.parent} does not exist")
    try:
        text = options.text.read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {options.text}: {error}")
    try:
        tokenizer = Tokenizer.from_file(fetch(options.model, "tokenizer.json")).compile()
        model = pretrained(options.model)
    except (OSError, ValueError, RuntimeError) as error:
        parser.error(f"cannot load {options.model}: {error}")

    tokens, length = tokenizer.encode(text).ids, options.context + 1
    if options.context > model.wpe.num_embeddings:
        parser.error(f"--context can be at most {model.wpe.num_embeddings}")
    if len(tokens) < 2 * length:
        parser.error(
            f"{options.text} has {len(tokens)} tokens, and this --context needs {2 * length}"
        )
    windows = torch.tensor(tokens[: len(tokens) // length * length]).view(-1, length)
    kept = min(max(len(windows) // 10, 1), 8)
    training, held_out = windows[:-kept], windows[-kept:]
    prompt = tokenizer.encode(options.prompt).ids if options.prompt else held_out[0, :8].tolist()

    torch.manual_seed(0)
    report("Before", model, tokenizer, held_out, prompt)
    fine_tune(model, training, options.steps, options.batch, options.lr)
    if options.save:
        torch.save(transposed(model.state_dict()), options.save)
    report("After", model, tokenizer, held_out, prompt)


if __name__ == "__main__":
    main()
