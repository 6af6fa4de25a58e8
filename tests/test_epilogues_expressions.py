"""tw.Elementwise: what it takes, what it means, and its place in a problem's text."""

import math
import pickle

import numpy as np
import pytest

import tilewright as tw
from tests.further import EXPRESSIONS
from tests.numerics import normal, place
from tilewright.kernels.user_expression import user_expression
from tilewright.problem import Epilogue
from tilewright.problem.elementwise import FUNCTIONS
from tilewright.problem.epilogue import FORMULAS, formula

PYTHONS = vars(math) | {"sigmoid": lambda x: 1 / (1 + math.exp(-x))}


@pytest.mark.parametrize("text", EXPRESSIONS)
@pytest.mark.parametrize("dtype", ["fp32", "fp64"])
def test_an_expression_means_what_it_does_in_python(backend, text, dtype):
    rng = np.random.default_rng(0)
    x, aux = normal(rng, (16, 8), dtype), normal(rng, (16, 8), dtype)
    pairs = zip(x.ravel().tolist(), aux.ravel().tolist(), strict=True)
    expected = [eval(text, PYTHONS | {"x": u, "aux": v}) for u, v in pairs]
    a, b, aux = (backend.put(place(each)) for each in (x, np.eye(8, dtype=x.dtype), aux))
    found = backend.get(tw.matmul(a, b, activation=tw.Elementwise(text), aux=aux))
    np.testing.assert_allclose(
        found.ravel(), expected, rtol=16 * np.finfo(x.dtype).eps, atol=16 * np.finfo(x.dtype).eps
    )


def test_those_expressions_have_every_function():
    assert all(any(f"{name}(" in text for text in EXPRESSIONS) for name in FUNCTIONS)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_name_agrees_with_its_formula_and_with_that_formulas_slope(name):
    x, one, step = np.linspace(-6.05, 6.05, 40)[:, None], np.ones((1, 1)), 1e-6
    at, below, above = (tw.matmul(x + shift, one, activation=formula(name)) for shift in (0, -step, step))
    np.testing.assert_allclose(tw.matmul(x, one, activation=name), at, rtol=0, atol=1e-14)
    for gradient in (f"d{name}", formula(f"d{name}")):
        found = tw.matmul(np.full_like(x, 2), one, activation=gradient, aux=x)
        np.testing.assert_allclose(found, (above - below) / step, rtol=0, atol=1e-8)


def test_a_nan_is_not_hidden(backend):
    a, own = backend.put(place(np.array([[math.nan], [3]], "float32"))), tw.Elementwise("min(1, max(0, x))")
    found = backend.get(tw.matmul(a, backend.put(place(np.ones((1, 1), "float32"))), activation=own))
    np.testing.assert_array_equal(found, [[math.nan], [1]])


def test_an_expression_need_not_mention_x():
    a, aux = np.ones((2, 2), "float32"), np.full((2, 2), 5, "float32")
    assert (tw.matmul(a, a, activation=tw.Elementwise("2 < 3")) == 1).all()
    assert (tw.matmul(a, a, activation=tw.Elementwise("aux"), aux=aux, out_scale=2) == 10).all() and (aux == 5).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not one expression"),
        ("x; x", "not one expression"),
        ("x */ 1; }", "not one expression"),
        ("x\0", "not one expression"),
        ("y + 1", "unknown variable 'y'"),
        ("sigmod(x)", "Did you mean 'sigmoid'"),
        ("max(x)", "given 1 arguments, but takes 2"),
        ("max(x, b=1)", "may use only"),
        ("np.exp(x)", "may use only"),
        ("x[0]", "may use only"),
        ("x % 2", "may use only"),
        ("x is aux", "may use only"),
        ("'x'", "may use only"),
        ("True", "may use only"),
        ("2j", "may use only"),
        ("x or aux", "join only comparisons"),
        ("1e39", "finite in FP32"),
        ("9" * 400, "finite in FP32"),
        ("+".join("x" * 60), "at most 100"),
        ("-" * 1900 + "x", "at most 100|not one expression"),
        ("(" * 900 + "x" + ")" * 900, "not one expression"),
        ("x" + " " * 2000, "at most 2000"),
        (abs, "must be text"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_what_is_refused(text, message):
    with pytest.raises(tw.TilewrightError, match=message):
        tw.Elementwise(text)


def test_a_comment_reaches_neither_the_kernel_nor_the_key():
    own = tw.Elementwise("x # aux } marker")
    assert own == tw.Elementwise("x") and not own.reads_aux and "marker" not in user_expression(own)


def test_spelling_does_not_matter_but_grouping_does():
    own = tw.Elementwise("(x)*2.0+ (aux-1e0)")
    assert {own, tw.Elementwise("x * 2 + (aux - 1)"), pickle.loads(pickle.dumps(own))} == {own}
    assert own != tw.Elementwise("x * 2 + aux - 1")


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_the_canonical_text_has_the_same_tree(text):
    from tilewright.problem.elementwise import _parsed

    assert tw.Elementwise(text).tree == _parsed(text)


def test_an_epilogue_as_text():
    epilogue = Epilogue.parse("AMAX + {x+aux*1e+20} + bias+bias_grad_b+aux_out")
    assert str(epilogue) == "bias+aux_out+{x + aux * 1e+20}+bias_grad_b+amax"
    assert Epilogue.parse(str(epilogue)) == epilogue and epilogue.aux and not epilogue.is_basic
    for text, message in (
        ("gelu+{x}", "2 activations"),
        ("{x}+{x * x}", "2 activations"),
        ("bias_grad+bias_grad_a", "2 bias gradients"),
        ("bias{x}", "unknown epilogue part"),
        ("{x", "unknown epilogue part"),
    ):
        with pytest.raises(tw.InvalidValueError, match=message):
            Epilogue.parse(text)


def test_a_gate_needs_an_even_n():
    assert tw.Problem(4, 24, 8, epilogue="swiglu").alignments == (16, 16, 8)
    with pytest.raises(tw.InvalidValueError, match="n is 7, but must be even"):
        tw.Problem(4, 7, 8, epilogue="swiglu_interleaved")


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_a_workload_holds_one(tmp_path, suffix):
    workload = tw.Workload([tw.Problem(8, 8, 8, epilogue=f"bias+{{{text}}}") for text in EXPRESSIONS])
    workload.save(tmp_path / f"shapes.{suffix}")
    assert list(tw.read_workload(tmp_path / f"shapes.{suffix}")) == list(workload)
