"""tw.torch: optimize, restore, summary and record."""

import copy
import functools
import inspect
import pickle
from dataclasses import replace

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import tilewright as tw
from tests.torch_products import scaled_and_grouped
from tilewright.library.writer import Writer
from tilewright.runtime.present import present_gpu

PLACES = [("cpu", torch.float32), pytest.param("cuda", torch.bfloat16, marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


class Products(TorchDispatchMode):
    """Counts who is asked for each product."""

    ours = theirs = grouped = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.ours += function.namespace == "tilewright"
        self.theirs += function.overloadpacket.__name__ in ("mm", "addmm", "bmm")
        self.grouped += function.overloadpacket.__name__ == "_grouped_mm"
        return function(*args, **(kwargs or {}))


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Handmade(nn.Module):
    """Products that no Linear holds, and a head that is tied by hand."""

    def __init__(self):
        super().__init__()
        self.embedding, self.linear, self.doubled = nn.Embedding(19, 16), nn.Linear(16, 16), Doubled(16, 16)

    def forward(self, tokens):
        x = self.doubled(self.linear(self.embedding(tokens)))
        x = (x @ x.mT / 16).softmax(-1).bmm(x)
        return functional.linear(x, weight=self.embedding.weight)


def gpt2():
    sizes = {"n_layer": 2, "n_embd": 32, "n_head": 2, "vocab_size": 19, "bos_token_id": 0, "eos_token_id": 0}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).eval()


def llama():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=2, vocab_size=19, **sizes))


def step(model, place="cpu", rows=2):
    """The logits, and then all the gradients."""
    logits = model(torch.arange(rows * 8, device=place).reshape(rows, 8) % 19)
    logits = getattr(logits, "logits", logits)
    gradients = torch.autograd.grad(logits.float().square().mean(), list(model.parameters()))
    return logits.detach(), torch.cat([gradient.flatten() for gradient in gradients])


def assert_within_rounding(ours, theirs):
    for x, y in zip(ours, theirs, strict=True):
        assert (x - y).float().norm() <= 4 * torch.finfo(y.dtype).eps * y.float().norm()


@pytest.mark.parametrize(("place", "dtype"), PLACES)
@pytest.mark.parametrize(("build", "products"), [(gpt2, 9), (llama, 15), (Handmade, 5)])
def test_every_product_is_routed_forward_and_backward_and_it_can_be_undone(build, products, place, dtype):
    model = build().to(place, dtype)
    with Products() as plain:
        before, state = step(model, place), model.state_dict(keep_vars=True)
    assert tw.torch.optimize(tw.torch.optimize(model), always=place == "cpu") is model
    with Products() as seen:
        assert_within_rounding(step(model, place), before)
    assert seen.ours >= 3 * products and seen.ours + seen.theirs == plain.theirs  # Llama may have one more, in fp32
    after = model.state_dict(keep_vars=True)
    assert list(after) == list(state) and all(after[name] is state[name] for name in state)
    with Products() as seen:
        step(tw.torch.restore(model), place)
    assert not seen.ours and not any("forward" in vars(module) for module in model.modules())


def unpickled(model):
    stored = pickle.dumps(model)
    assert b"tilewright" not in stored
    return tw.torch.optimize(pickle.loads(stored), always=True)


@pytest.mark.parametrize("clone", [copy.deepcopy, unpickled])
def test_a_copy_is_routed_and_uses_its_own_weights(clone):
    twin = clone(tw.torch.optimize(Handmade(), always=True))
    for parameter in twin.parameters():
        parameter.data *= 0.5
    with Products() as seen:
        routed = step(twin)
    assert seen.ours and not seen.theirs
    assert_within_rounding(routed, step(tw.torch.restore(twin)))


@pytest.mark.parametrize(("place", "dtype"), PLACES)
@pytest.mark.parametrize("build", [Handmade, gpt2])
def test_an_optimized_model_compiles_whole(build, place, dtype):
    model, graphs = tw.torch.optimize(build().to(place, dtype), always=place == "cpu"), []
    compiled = torch.compile(model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    assert_within_rounding(step(compiled, place), step(model, place))
    assert graphs[0].code.count("tilewright.matmul") == (1 if build is Handmade else 9)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_checkpointing_generation_and_other_libraries_forwards_keep_working():
    model, tokens = gpt2(), torch.ones(1, 3, dtype=torch.long)
    expected, before = model.generate(tokens, max_new_tokens=3, pad_token_id=1), step(model)
    hooked = model.lm_head.forward = lambda hidden: nn.Linear.forward(model.lm_head, hidden)
    tw.torch.optimize(model, always=True)
    assert torch.equal(model.generate(tokens, max_new_tokens=3, pad_token_id=1), expected)
    assert list(inspect.signature(model.lm_head.forward).parameters) == ["hidden"]
    model.gradient_checkpointing_enable({"use_reentrant": False})
    for block in model.transformer.h:
        block.training = True
    with Products() as seen:
        assert_within_rounding(step(model), before)
    assert seen.ours > 27 and not seen.theirs
    assert tw.torch.restore(model).lm_head.forward is hooked


class Checkpointing(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.layer, self.doubled = nn.Parameter(torch.randn(8, 8)), nn.Linear(8, 8), Doubled(8, 8)

    def forward(self, tokens):
        def inner(x):
            return self.doubled(self.layer(x @ self.weight)).tanh()

        return checkpoint(inner, tokens / 19 @ self.weight, use_reentrant=False)


def test_a_checkpoint_inside_a_watched_module_recomputes_what_it_saved():
    model = Checkpointing()
    before = step(model, rows=8)
    assert_within_rounding(step(tw.torch.optimize(model, always=True), rows=8), before)
    assert_within_rounding(step(torch.compile(model, fullgraph=True, backend="aot_eager"), rows=8), before)


@pytest.mark.filterwarnings("ignore")
def test_blocks_share_a_compilation_and_can_be_exported_or_traced():
    blocks = tw.torch.optimize(nn.ModuleList(nn.Sequential(nn.Linear(4, 4), Doubled(4, 4)) for _ in "ab"), always=True)
    x = torch.randn(3, 4)
    for block, stance in zip(blocks, ("default", "fail_on_recompile"), strict=True):
        compiled = torch.compile(block, fullgraph=True, backend="eager")
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(x), block(x))
    for module in (blocks[0], *blocks[0]):
        for traced in (torch.export.export(module, (x,)).module(), torch.jit.trace(module, x)):
            torch.testing.assert_close(traced(-x), module(-x))


def test_restore_says_what_it_cannot_undo():
    layer = tw.torch.optimize(nn.Linear(1, 1))
    layer.forward = functools.wraps(layer.forward)(lambda x: x)
    with pytest.warns(tw.TilewrightWarning, match="stays routed"):
        tw.torch.restore(layer)


def test_what_the_operator_cannot_do_stays_with_torch():
    layer, x = tw.torch.optimize(nn.Linear(4, 2), always=True), torch.randn(3, 4)
    torch.testing.assert_close(torch.vmap(layer)(x), layer(x))
    torch.testing.assert_close(torch.func.jvp(layer, (x,), (x,))[1], layer(x) - layer.bias)
    torch.testing.assert_close(layer(x.to_sparse()), layer(x))
    torch.testing.assert_close(torch.autograd.functional.jacobian(layer, x[0], vectorize=True), layer.weight)
    with pytest.raises(RuntimeError, match="dtype"):
        layer(x.double())


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_autocast_routes_an_fp32_model(place):
    model = gpt2().to(place)
    with torch.autocast(place, torch.bfloat16):
        before = step(model, place)
        with Products() as seen:
            after = step(tw.torch.optimize(model, always=place == "cpu"), place)
    assert (seen.ours, seen.theirs, after[1].dtype) == (27, 0, torch.float32)
    assert_within_rounding([x.bfloat16() for x in after], [x.bfloat16() for x in before])


@pytest.mark.parametrize(("place", "dtype"), PLACES)
def test_batch_invariance(place, dtype):
    layer = tw.torch.optimize(nn.Linear(2048, 64).to(place, dtype), batch_invariant=True)
    x = torch.randn(130, 2048).to(place, dtype)
    assert torch.equal(layer(x)[:1], layer(x[:1]))


def test_the_summary_says_what_stays_and_why():
    parts = {"blocks": nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), "attention": nn.MultiheadAttention(4, 2)}
    model = nn.ModuleDict(parts | {"stem": nn.Conv2d(1, 1, 3), "norm": nn.LayerNorm(4), "lazy": nn.LazyLinear(3)})
    assert "has not been applied" in tw.torch.summary(model).layers[0].reason
    assert "on the CPU, torch is faster" in tw.torch.summary(tw.torch.optimize(model)).layers[0].reason
    with Products() as seen:
        model.blocks(torch.ones(1, 4))
    assert (seen.ours, seen.theirs) == (0, 2)
    summary = tw.torch.summary(tw.torch.optimize(model, always=True))
    assert [layer.name for layer in summary.layers if not layer.routed] == ["attention", "stem"]
    assert "3 of 5 layers" in str(summary) and "2 x blocks.* (Linear)" in str(summary)
    assert model.lazy(torch.ones(1, 4)).shape == (1, 3)


def test_bad_models_are_refused():
    for call, message in [
        (lambda: tw.torch.optimize("gpt2"), "must be a torch.nn.Module"),
        (lambda: tw.torch.optimize(nn.Linear(1, 1), always="yes"), "True or False"),
        (lambda: tw.torch.optimize(nn.DataParallel(nn.Linear(1, 1))), "DistributedDataParallel"),
    ]:
        with pytest.raises(tw.TilewrightError, match=message):
            call()


@pytest.mark.gpu
def test_what_the_library_measured_as_faster_in_torch_stays_there(tmp_path):
    layer, x = nn.Linear(64, 32).to("cuda", torch.bfloat16), torch.randn(16, 64).to("cuda", torch.bfloat16)
    with tw.torch.record() as workload:
        expected = layer(x)
    (entry,) = tw.tune(workload, tmp_path / "a.twlib", top=1).entries

    def our_launches(rows):
        with torch.profiler.profile(acc_events=True) as profile:
            torch.testing.assert_close(layer(x[:rows]), expected[:rows])
            with torch.no_grad():
                torch.testing.assert_close(layer(x[:rows]), expected[:rows])
        return 2 - sum(event.name == "aten::addmm" for event in profile.events())

    tw.torch.optimize(layer)
    for cublas_us, ours in ((entry.time_us * 2, 2), (entry.time_us / 2, 0)):
        Writer(tmp_path / "a.twlib", present_gpu()).add([replace(entry, cublas_us=cublas_us)], {})
        with tw.use(tmp_path / "a.twlib"):
            assert (our_launches(16), our_launches(8)) == (ours, 2)
            assert ("16x32x64" in str(tw.torch.summary(layer))) == (not ours)


@pytest.mark.parametrize("build", [gpt2, llama])
def test_a_recording_has_what_the_optimized_model_will_ask_for(build):
    model = build()
    with tw.torch.record() as plain:
        step(model)
    with tw.torch.record() as routed:
        step(tw.torch.optimize(model, always=True))
    linear = [{p: n for p, n in w.counts.items() if p.k > 1} for w in (plain, routed)]
    assert linear[0] == linear[1] and {p.layout for p in linear[0]} == {"nt", "nn", "tn"}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_recording_on_the_meta_device(mode):
    with torch.device("meta"), mode(), tw.torch.record() as workload:
        x, w = torch.empty(2, 8, 64, dtype=torch.bfloat16), torch.empty(1 << 20, 64, dtype=torch.bfloat16)
        for _ in range(3):
            functional.linear(x, w, w[:, 0].clone())
        torch.einsum("bik,bjk->bij", x, x)
        torch.addmm(x[0], x[1], w[:64], beta=2)
        x[0, :, 1:9] @ x[1]
        x[0, :0] @ w.T
    assert workload.counts == {
        tw.Problem(16, 1 << 20, 64, epilogue="bias"): 3,
        tw.Problem(8, 8, 64, batch=2): 1,
        tw.Problem(8, 64, 64, layout="nn", epilogue="c"): 1,
        tw.Problem(8, 64, 8, layout="nn", alignment=(2, 16, 16)): 1,
    }


def test_scaled_and_grouped_products_are_recorded():
    with tw.torch.record() as workload:
        expected = scaled_and_grouped()
    assert workload == expected


def test_our_own_quantised_and_grouped_calls_are_recorded():
    x, offsets = torch.randn(8, 64).bfloat16(), torch.tensor([3, 8])
    qx, qw = tw.quantize(x, "fp8-row"), tw.quantize(torch.randn(2, 16, 64), "mxfp4")
    with tw.torch.record() as workload:
        tw.matmul(qx, qw[0].T, out_dtype="e4m3", out_scale=0.5, amax_out=torch.zeros(()))
        tw.grouped_matmul(x, qw.mT, offsets)
    assert list(workload) == [
        tw.Problem(8, 16, 64, a_format="fp8-row", b_format="mxfp4", out_dtype="e4m3", epilogue="out_scale+amax"),
        tw.Problem(8, 16, 64, b_format="mxfp4", groups=2),
    ]


@pytest.mark.parametrize(("place", "dtype"), PLACES)
def test_the_grouped_products_of_experts_are_routed(place, dtype):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(
        num_hidden_layers=1, vocab_size=19, num_local_experts=2, experts_implementation="grouped_mm", **sizes
    )
    model = transformers.MixtralForCausalLM(config).to(place, dtype)
    with tw.torch.record() as plain:
        before = step(model, place)
    tw.torch.optimize(model, always=place == "cpu")
    assert_within_rounding(step(model, place), before)
    with tw.torch.record() as routed, Products() as seen:
        step(model, place)
    grouped = [{p: n for p, n in w.counts.items() if p.groups} for w in (plain, routed)]
    assert grouped[0] == grouped[1] and sum(grouped[0].values()) == 6 and not seen.grouped


def test_what_cannot_be_recorded_gets_a_notice():
    a = torch.ones(2, 2, dtype=torch.int64)
    with pytest.warns(tw.TilewrightWarning, match="2 calls were not recorded.*int64"), tw.torch.record() as workload:
        assert (a @ a @ a).sum() == 16
    assert not len(workload)


def test_recording_leaves_compiled_code_compiled_and_passes_control_flow_through():
    runs, x = [], torch.ones(2, 2)
    compiled = torch.compile(lambda x: x @ x, fullgraph=True, backend=lambda g, _: lambda *x: runs.append(1) or g(*x))
    with pytest.warns(tw.TilewrightWarning, match="inside cond"), tw.torch.record() as workload:
        compiled(x)
        assert torch.cond(x.sum() > 0, torch.neg, torch.exp, (x,)).sum() == -4
    compiled(x)
    assert (len(workload), runs) == (1, [1])


@pytest.mark.parametrize("build", [gpt2, llama])
def test_the_meta_device_records_what_a_real_one_does(build):
    recordings = []
    for place in ("cpu", "meta"):
        with torch.device(place), tw.torch.record() as workload:
            step(build().bfloat16(), place)
        recordings.append(workload)
    assert recordings[0] == recordings[1] and len(recordings[0]) > 10


def test_a_recording_is_saved_or_tuned(tmp_path):
    with torch.device("meta"), tw.torch.record() as workload:
        step(gpt2().bfloat16(), "meta")
    workload.save(tmp_path / "shapes.json")
    assert tw.read_workload(tmp_path / "shapes.json") == workload and max(workload.counts.values()) > 1
    with pytest.raises(tw.WorkloadError, match="it is a folder"):
        workload.save(tmp_path)
    with tw.torch.record() as small:
        nn.Linear(64, 64, device="meta").half()(torch.empty(8, 64, device="meta").half())
    assert [entry.problem for entry in tw.tune(small, tmp_path / "a.twlib", gpu="h100-sxm", top=1).entries] == [*small]
