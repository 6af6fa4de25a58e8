"""The further epilogues under autograd, autocast and torch.compile."""

import pytest
import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import tilewright as tw
from tests.further import EXPRESSIONS, OWN, WHOLE, reads_aux
from tests.test_torch_operator import PLACES, assert_same, leaf, seeded, whole  # noqa: F401
from tilewright.ops.pytorch.operator import MATMUL_FURTHER
from tilewright.ops.pytorch.schema import Further, Inputs
from tilewright.problem.epilogue import GATES, GRADIENTS


def epilogues(workload):
    return sorted(str(problem.epilogue) for problem, count in workload.counts.items() for _ in range(count))


@pytest.mark.parametrize("activation", [None, "relu", "gelu", *GRADIENTS, *GATES, OWN], ids=str)
def test_every_result_has_first_and_second_derivatives(activation):
    def results(a, b, c, bias, alpha, aux=None):
        z, sums = a.new_empty(2, 3, 4), a.new_empty(2 if activation in GATES else 4)
        terms = {"c": c, "bias": bias, "alpha": alpha, "aux": aux, "out_scale": 1.5}
        return tw.matmul(a, b, **terms, activation=activation, aux_out=z, bias_grad_out=sums), z, sums

    shapes = [(2, 3, 5), (5, 4), (3, 1), (4,), (), *[(3, 4)] * reads_aux(activation)]
    leaves = [leaf(*shape) for shape in shapes]
    assert torch.autograd.gradcheck(results, leaves, fast_mode=True)
    assert torch.autograd.gradgradcheck(results, leaves, fast_mode=True)


@pytest.mark.parametrize("activation", ["silu", "dgelu", "swiglu", OWN], ids=str)
@pytest.mark.parametrize("invariant", [False, True])
@pytest.mark.parametrize("turned", [False, True])
def test_z_is_saved_or_computed_again(activation, invariant, turned):
    def result(a, b, bias, scale, aux=None):
        terms = {"bias": bias, "out_scale": scale, "aux": aux, "batch_invariant": invariant}
        return tw.matmul(a, b.T if turned else b, **terms, activation=activation)

    leaves = [leaf(*shape) for shape in [(2, 3, 4), (4, 4), (4,), (), *[(4,)] * reads_aux(activation)]]
    assert torch.autograd.gradcheck(result, leaves, fast_mode=True, check_batched_grad=not reads_aux(activation))
    assert torch.autograd.gradgradcheck(result, leaves, fast_mode=True)


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_the_derivative_of_each_operation(text):
    own = tw.Elementwise(text)
    a, aux = (torch.rand(8, 8, dtype=torch.float64) * 4 - 2).requires_grad_(), leaf(8, 8)
    unit = torch.eye(8, dtype=torch.float64)
    assert torch.autograd.gradcheck(
        lambda a, aux: tw.matmul(a, unit, activation=own, aux=aux if own.reads_aux else None), (a, aux), fast_mode=True
    )


def test_a_branch_that_is_not_taken_does_not_spoil_a_gradient():
    x = torch.tensor([[-4.0, 0.0, 4.0]], requires_grad=True)
    tw.matmul(x, torch.eye(3), activation=tw.Elementwise("sqrt(x) if x > 0 else 2 * x")).sum().backward()
    assert x.grad.tolist() == [[2, 2, 0.25]]


@pytest.mark.parametrize("of", ["d", "a", "b"])
@pytest.mark.parametrize("kind", ["plain", "vectors", "m", "k"])
def test_sums_carry_gradients(of, kind):
    shapes = {"plain": [(2, 3, 5), (5, 4)], "vectors": [(5,), (5,)], "m": [(7, 5), (3, 5, 4)], "k": [(2, 7), (7, 4)]}
    sums_shape = {
        "plain": {"d": (4,), "a": (2, 3), "b": (4,)},
        "vectors": {"d": (1,), "a": (), "b": ()},
        "m": {"d": (3, 4), "a": (7,), "b": (3, 4)},
        "k": {"d": (3, 4), "a": (3, 2), "b": (3, 4)},
    }[kind][of]

    def results(a, b):
        given = {"bias_grad_out": a.new_empty(sums_shape), "bias_grad_of": of, "activation": "silu"}
        if kind in ("m", "k"):
            return tw.grouped_matmul(a, b, torch.tensor([2, 2, 6]), ragged=kind, **given), given["bias_grad_out"]
        return tw.matmul(a, b, **given), given["bias_grad_out"]

    assert torch.autograd.gradcheck(results, [leaf(*shape) for shape in shapes[kind]], fast_mode=True)


@pytest.mark.parametrize("activation", [*GATES, tw.Elementwise("log(x * x)")], ids=str)
@pytest.mark.parametrize("bias", [(4,), (3, 4)])
def test_experts(activation, bias):
    def result(x, w, bias, c):
        return tw.grouped_matmul(x, w.mT, torch.tensor([2, 2, 6]), bias=bias, c=c, activation=activation)

    assert torch.autograd.gradcheck(result, [leaf(7, 5), leaf(3, 4, 5), leaf(*bias), leaf(7, 4)], fast_mode=True)


@pytest.mark.parametrize("place", PLACES)
def test_a_layer_with_its_own_activation_has_torchs_gradients(place):
    def theirs(x, w, bias, aux):
        z = functional.linear(x, w, bias)
        return torch.where(z != 0, torch.maximum(z, aux) * 2 + 1, -aux)

    leaves = whole(place, (2, 9, 16), (24, 16), (24,), (9, 24))
    assert_same(lambda x, w, bias, aux: tw.matmul(x, w.T, bias=bias, aux=aux, activation=WHOLE), theirs, *leaves)


def test_a_quantised_gate_passes_gradients_to_its_input():
    x, w = leaf(3, 32, dtype=torch.float32), tw.quantize(torch.randn(8, 32), "mxfp4")
    gate, up = (x @ w.dequantize().T).chunk(2, -1)
    found = [
        torch.autograd.grad(d.sum(), x) for d in (tw.matmul(x, w.T, activation="swiglu"), functional.silu(gate) * up)
    ]
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"activation": "gelu"}, ["bias+aux_out+gelu", "bias_grad_a", "none"]),
        ({"activation": "swiglu"}, ["bias+aux_out+swiglu", "bias_grad_a", "none"]),
        ({"activation": "relu"}, ["bias+relu", "bias_grad_a", "none"]),
        ({"activation": "gelu", "batch_invariant": True}, ["bias", "bias+gelu", "bias_grad_a", "none"]),
        ({}, ["bias", "none", "none"]),
    ],
    ids=str,
)
def test_the_products_of_a_training_step(keywords, expected):
    x, w, bias = whole("meta", (40, 16), (24, 16), (24,))
    with tw.torch.record() as workload, FlopCounterMode(display=False) as counter:
        tw.matmul(x, w.T, bias=bias, **keywords).sum().backward()
    assert epilogues(workload) == expected
    assert counter.get_total_flops() == len(expected) * 2 * 40 * 24 * 16


def test_inference_saves_nothing():
    x, w = whole("meta", (40, 16), (24, 16))
    with tw.torch.record() as workload, torch.no_grad():
        assert tw.matmul(x, w.T, activation="swiglu").shape == (40, 12)
    assert epilogues(workload) == ["swiglu"]


@pytest.mark.parametrize("place", PLACES)
def test_autocast_fills_the_callers_arrays(place):
    x, w = (each.detach().float() for each in whole(place, (9, 16), (24, 16)))
    z, sums = x.new_empty(9, 24), x.new_empty(24)
    with torch.autocast(place, torch.bfloat16):
        d = tw.matmul(x, w.T, activation="drelu", aux=x[:, :1], aux_out=z, bias_grad_out=sums)
    expected = x @ w.T * (x[:, :1] > 0)
    torch.testing.assert_close([d, z, sums], [expected.bfloat16(), x @ w.T, expected.sum(0)], rtol=0, atol=0)


def test_autograd_notices_that_aux_out_was_overwritten():
    x, saved = leaf(2, 2), torch.ones(2, 2, dtype=torch.float64)
    y = (x * saved).sum()
    tw.matmul(x.detach(), x.detach(), aux_out=saved)
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (lambda t: {"aux_out": t[:3]}, "aux_out has shape"),
        (lambda t: {"aux_out": t.to(torch.int32)}, "aux_out is torch.int32"),
        (lambda t: {"aux_out": t, "out": t}, "aux_out overlaps out"),
        (lambda t: {"aux_out": t, "bias_grad_out": t[0]}, "bias_grad_out overlaps aux_out"),
        (lambda t: {"out": t, "bias_grad_out": torch.zeros(4)}, "must be torch.float64"),
        (lambda t: {"out": t, "bias_grad_out": t.new_zeros(3)}, "bias_grad_out has shape"),
        (lambda t: {"bias_grad_of": "a"}, "no bias_grad_out"),
        (lambda t: {"activation": "dgelu"}, "reads aux"),
        (lambda t: {"activation": "gelu", "aux": t}, "does not read it"),
        (lambda t: {"activation": "dgelu", "aux": t.numpy()}, "aux is a numpy"),
        (lambda t: {"activation": "swish"}, "unknown activation"),
        (lambda t: {"activation": "{x*22"}, "unknown activation"),
        (lambda t: {"activation": "{x * x}"}, "unknown activation"),
    ],
)
def test_refusals_under_autograd(keywords, message):
    t = torch.zeros(4, 4, dtype=torch.float64)
    with pytest.raises(tw.TilewrightError, match=message):
        tw.matmul(leaf(4, 4), leaf(4, 4), **keywords(t))
    assert not t.any()


@pytest.mark.parametrize("place", PLACES)
def test_opcheck(place):
    x, w, aux = whole(place, (9, 16), (16, 24), (9, 24))
    arguments = (*Further(aux, torch.float32, "d", False, True), *Inputs(x, w, activation=str(WHOLE)))
    torch.library.opcheck(MATMUL_FURTHER, arguments)


@pytest.mark.parametrize("place", PLACES)
def test_one_compiled_graph_trains_a_gated_block_at_every_m(place):
    from torch._dynamo.testing import CompileCounterWithBackend

    def block(x, up, bias, down):
        hidden, z = tw.matmul(x, up.T, bias=bias, activation="swiglu"), x.new_empty(x.shape)
        d = tw.matmul(hidden, down.T, activation=tw.Elementwise("x * x + aux"), aux=x, aux_out=z)
        return tw.matmul(d + z, up.T, activation=OWN, aux=bias)

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(block, backend=counter, fullgraph=True, dynamic=True)
    for m in (5, 9):
        assert_same(compiled, block, *whole(place, (m, 16), (24, 16), (24,), (16, 12)))
    assert counter.frame_count == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.zeros(4).expand(4, 4), "let its elements overlap"),
        (lambda: torch.zeros(4, 4, requires_grad=True), "leaf that needs a gradient"),
        (lambda: torch.zeros(2, 4, 4, requires_grad=True)[1], "leaf that needs a gradient"),
    ],
)
def test_an_output_that_torch_would_not_write_is_refused_before_any_is_written(make, message):
    x, good, bad = torch.ones(4, 4, requires_grad=True), torch.zeros(4, 4), make()
    for call in (
        lambda: tw.matmul(x, x, out=good, aux_out=bad),
        lambda: tw.matmul([x, x], [x, x], out=[good, bad]),
        lambda: tw.matmul(tw.Planar(x, x), tw.Planar(x, x), out=tw.Planar(good, bad)),
        lambda: tw.einsum("ab,bc", x, x, out=bad),
    ):
        with pytest.raises(tw.InvalidValueError, match=message):
            call()
        assert not good.any()


def test_amax_out_is_written_only_once_out_is_known_to_fit():
    x, amax = torch.ones(4, 4, requires_grad=True), torch.zeros(1)
    with pytest.raises(tw.InvalidValueError, match="out has shape"):
        tw.matmul(x, x, out=torch.zeros(3, 4), amax_out=amax)
    assert amax == 0
    tw.matmul(x, x, out=torch.zeros(4, 4), amax_out=amax)
    assert amax == 4
