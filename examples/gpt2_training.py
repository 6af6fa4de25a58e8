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
    torch.manual_seed(1)
    step(model, tokens)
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
    exact = gradients(copy.deepcopy(model).float().eval(), tokens)  # with no dropout, so that they can be compared

    models = {"eager torch": model, "Tilewright": tw.torch.optimize(copy.deepcopy(model))}
    if arguments.library:
        with tw.torch.record() as workload:
            step(model, tokens)
        tw.use(tw.tune(workload, arguments.library, cublas=True))
    print(torch.cuda.get_device_name(), f"torch {torch.__version__}", tw.torch.summary(models["Tilewright"]), sep="\n")
    errors = {name: stopwatch.distance(gradients(m.eval(), tokens), exact) for name, m in models.items()}
    if arguments.compile:
        models |= {f"{name}, compiled".removeprefix("eager "): torch.compile(m) for name, m in models.items()}

    steps = {name: functools.partial(step, m.train(), tokens) for name, m in models.items()}
    stopwatch.report(stopwatch.milliseconds(steps, repeats=3), errors)
    if arguments.compile:
        apart = stopwatch.distance(*(gradients(m, tokens) for m in list(models.values())[2:]))
        print(f"With the same dropout, the compiled models' gradients are {apart:.2e} apart.")
