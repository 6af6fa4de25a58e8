"""Runs each kind of kernel once on ragged sizes, for compute-sanitizer to watch."""

from concurrent.futures import ThreadPoolExecutor

import tilewright as tw
from tests.kinds import CONFIGS, NARROW_CONFIGS, SIMT_CONFIGS
from tilewright.kernels import Config
from tilewright.runtime.cuda.device import device
from tilewright.tuning.stand import Stand


def main():
    import torch

    def integers(*shape):
        return torch.randint(-2, 3, shape).bfloat16().cuda()

    plain = (integers(275, 328), integers(296, 328).T), {}
    awkward = (integers(2, 131, 77).mT, integers(131, 203)), {"c": integers(2, 77, 203), "bias": integers(203)}
    long = (integers(15, 9001), integers(9001, 27)), {}
    empty = (integers(9, 0), integers(0, 16)), {"bias": integers(16)}
    cases = [(config, *plain) for config in CONFIGS + NARROW_CONFIGS]
    cases += [(config, *awkward) for config in CONFIGS + SIMT_CONFIGS]
    cases += [(config, *long) for config in CONFIGS + SIMT_CONFIGS if "stream" in config]
    cases.append((CONFIGS[0], *empty))

    def prepare(case):
        config, operands, terms = case
        return tw.plan(*operands, config=config, **terms)

    for plan, (_, (a, b), terms) in zip(list(ThreadPoolExecutor().map(prepare, cases)), cases, strict=True):
        exact = a.cpu().float() @ b.cpu().float() + sum(term.cpu().float() for term in terms.values())
        assert torch.equal(plan(a, b, **terms).cpu(), exact.bfloat16()), plan

    problem = tw.Problem(67, 70, 101, batch=2, epilogue="c+bias+gelu")
    with Stand(problem, device(), 0).set_up() as stand:
        assert stand.fault(Config.parse(CONFIGS[0])) is None
    print(f"checked {len(cases) + 1} products")


if __name__ == "__main__":
    main()
