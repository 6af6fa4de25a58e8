"""GPT-2 small, forward and backward on 16 x 1024 tokens in bf16. Needs torch, transformers and a GPU.

Usage: python examples/gpt2_training.py [--compile] [--library FILE]
"""

import argparse
import copy
import functools

import stopwatch
import torch
from transformers import GPT2Config, GPT2LMHeadModel

import tilewright as tw


def step(model: torch.nn.Module, tokens: torch.Tensor) -> None:
    model.zero_grad()
    model(tokens, labels=tokens, use_cache=False).loss.backward()


def gradients(model: torch.nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    """With dropout off, so that they can be compared."""
    step(model.eval(), tokens)
    model.train()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, alone and with Tilewright")
    parser.add_argument("--library", help="tune the model's products into this file, and use it")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    config = GPT2Config()
    with torch.device("cuda"):
        model, tokens = GPT2LMHeadModel(config).bfloat16(), torch.randint(config.vocab_size, (16, 1024))
    exact = gradients(copy.deepcopy(model).float(), tokens)

    models = {"eager torch": model, "Tilewright": tw.torch.optimize(copy.deepcopy(model))}
    if arguments.library:
        with tw.torch.record() as workload:
            step(model, tokens)
        tw.use(tw.tune(workload, arguments.library, cublas=True))
    print(torch.cuda.get_device_name(), f"torch {torch.__version__}", tw.torch.summary(models["Tilewright"]), sep="\n")
    if arguments.compile:
        models |= {f"{name}, compiled".removeprefix("eager "): torch.compile(m) for name, m in models.items()}

    results = {name: gradients(m, tokens) for name, m in models.items()}
    times = stopwatch.milliseconds({name: functools.partial(step, m, tokens) for name, m in models.items()}, repeats=3)
    stopwatch.report(times, results, exact)
