import pytest
import torch
from sessions import Gated, case, events, gated, session
from torch import nn

from torchpace.bench import Workload
from torchpace.bench._harness import modes
from torchpace.bench._harness.prepared import why_not
from torchpace.bench.compat import compilers, profiles
from torchpace.protocol.channel import Failed, Skipped


def last_graph():
    return str(torch._C._last_executed_optimized_graph())


def python_calls(live):
    calls = []
    live.placed.model.linear.register_forward_hook(lambda *args: calls.append(1))
    live.prepare()
    live.call()
    return len(calls)


def test_eager_runs_the_python_code():
    assert python_calls(session(gated)) == 1


@pytest.mark.parametrize(
    ("mode", "profiling_executor", "profiling_mode"),
    [("legacy-none", False, False), ("simple-none", True, False), ("profiling-none", True, True)],
)
def test_an_executor_runs_the_graph_unfused(mode, profiling_executor, profiling_mode):
    live = session(gated, "forward", mode)
    assert python_calls(live) == 0
    assert "aten::tanh" in events(live)
    assert profiles.count_fused_kernels(live.call) == 0
    # Each executor leaves its own mark on the graph that ran.
    graph = last_graph()
    if mode == "legacy-none":
        assert "Float(" in graph
    assert torch._C._jit_set_profiling_executor(profiling_executor) == profiling_executor
    assert torch._C._jit_set_profiling_mode(profiling_mode) == profiling_mode
    if mode == "simple-none":
        assert "Float(" not in graph


def test_the_old_fuser_runs_a_fused_kernel_in_place_of_the_operators():
    live = session(gated, "inference", "legacy-old")
    assert profiles.count_fused_kernels(live.call) == 1
    assert "aten::tanh" not in events(live)
    assert not any("unfused" in note for note in live.notes)


def test_the_te_fuser_fuses_or_says_that_it_did_not():
    live = session(gated, "inference", "profiling-te")
    fused = "aten::tanh" not in events(live)
    assert fused == compilers.has_llvm()
    assert fused == (profiles.count_fused_kernels(live.call) > 0)
    assert fused != any("no LLVM" in note for note in live.notes)


def conv_norm(size):
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
    return Workload(model, torch.randn(1, 8, 16, 16))


def test_freezing_folds_the_batch_norm():
    assert "aten::batch_norm" in events(session(conv_norm, mode="profiling-none"))
    assert "aten::batch_norm" not in events(session(conv_norm, mode="freeze"))


def test_onednn_graph_runs_a_partition():
    names = events(session(conv_norm, mode="freeze-onednn"))
    assert any(name.startswith("LlgaPartition") for name in names)
    assert "aten::relu" not in names


@pytest.mark.parametrize(
    ("mode", "pass_name"), [("compile", "backward"), ("compile-max-autotune", "inference")]
)
@pytest.mark.slow
def test_compile_runs_generated_kernels_and_compiles_nothing_once_timed(mode, pass_name):
    live = session(gated, pass_name, mode)
    from torch._inductor import metrics

    kernels, frames = metrics.generated_kernel_count, live.mode.watch.frames
    names = [name for _ in range(5) for name in events(live)]
    assert not any("tanh" in name or "dynamo_timed" in name for name in names)
    assert (metrics.generated_kernel_count, live.mode.watch.frames) == (kernels, frames)
    assert frames > 0
    live.check()


@pytest.mark.parametrize("pass_name", ["forward", "backward", "inference", "train_step"])
@pytest.mark.parametrize("mode", ["legacy-old", "profiling-te"])
@pytest.mark.slow
def test_torchscript_has_settled_before_the_first_timed_call(mode, pass_name):
    live = session(gated, pass_name, mode)
    kernels = compilers.legacy_kernels_compiled()
    first = events(live)
    assert all(events(live) == first for _ in range(8))
    assert compilers.legacy_kernels_compiled() == kernels


@pytest.mark.parametrize(
    ("mode", "has_operators"),
    [
        ("export", True),
        pytest.param("aot-inductor", False, marks=pytest.mark.slow),
        pytest.param("onnxruntime", False, marks=pytest.mark.slow),
    ],
)
def test_an_exported_model_runs_without_its_python_code(mode, has_operators):
    live = session(gated, "inference", mode)
    assert python_calls(live) == 0
    assert ("aten::tanh" in events(live)) == has_operators
    torch.testing.assert_close(live.outputs()[0], live.placed.model(*live.placed.args))
    assert why_not(case("backward", mode)) == "an exported model runs inference only"


@pytest.mark.parametrize(
    ("mode", "reason"),
    [
        (modes.Exported, "own Python code ran"),
        (modes.AheadOfTime, "no compiled library|own Python code ran"),
        (modes.OnnxRuntime, "of torch's own operators ran"),
    ],
)
def test_an_export_that_fell_back_to_the_model_fails(mode, reason, monkeypatch):
    def unconverted(self, flat):
        flat(*flat.tensors())
        return flat

    monkeypatch.setattr(mode, "_convert", unconverted)
    (name,) = (name for name, make in modes.MODE_TABLE.items() if make is mode)
    with pytest.raises(Failed, match=reason):
        session(gated, "inference", name)


@pytest.fixture
def quick_compile(monkeypatch):
    """Dynamo without Inductor, for tests of what the harness makes of Dynamo's behaviour."""
    monkeypatch.setattr(modes, "compile", lambda model, mode: torch.compile(model, backend="eager"))


class Scaled(nn.Module):
    name = ""

    def forward(self, x):
        return x * len(self.name) + 1


def test_a_compilation_after_the_warm_up_fails_the_case(quick_compile):
    live = session(lambda size: Workload(Scaled(), torch.randn(4)), mode="compile")
    live.placed.model.name = "other"
    live.call()
    with pytest.raises(Failed, match="a timed call compiled"):
        live.check()


def test_the_recompile_limit_fails_the_case(quick_compile):
    class Restless(Scaled):
        def forward(self, x):
            self.name += "x"
            return x * len(self.name) * 0

    with pytest.raises(Failed, match="recompile limit and fell back to eager"):
        session(lambda size: Workload(Restless(), torch.randn(4)), mode="compile")


def test_a_model_of_which_nothing_is_compiled_fails(quick_compile):
    def build(size):
        return Workload(torch._dynamo.disable(lambda x: x + 1), torch.randn(4))

    with pytest.raises(Failed, match="captured no graph"):
        session(build, mode="compile")


def test_a_graph_break_is_counted_and_noted(quick_compile):
    def broken(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.cos()

    live = session(lambda size: Workload(broken, torch.randn(4)), mode="compile")
    assert live.notes == ["partly eager: 1 graph break(s)"]


def test_a_compiled_output_that_differs_from_eager_fails():
    class TwoFaced(Gated):
        def forward(self, x):
            return self.linear(x) * (1.1 if torch.jit.is_scripting() else 1.0)

    with pytest.raises(Failed, match=r"outputs differ from eager's by 0\.1 "):
        session(
            lambda size: Workload(TwoFaced(), torch.randn(4, 16), script=True), mode="simple-none"
        )


def test_an_output_that_holds_nan_fails():
    with pytest.raises(Failed, match="outputs hold NaN"):
        session(lambda size: Workload(torch.log, -torch.ones(3)))


@pytest.mark.parametrize("mode", ["legacy-old", "compile"])
def test_without_a_compiler_a_mode_that_needs_one_is_skipped(mode, monkeypatch):
    monkeypatch.setattr(compilers, "why_no_compile", lambda: None)
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert why_not(case(mode=mode)).startswith("no C++ compiler: `no-such-compiler`")
    assert why_not(case(mode="legacy-none")) is None


def test_a_torch_without_torchscript_skips_its_modes(monkeypatch):
    monkeypatch.setattr(compilers, "_jit_function", lambda name: None)
    assert "has no torch.jit.script" in why_not(case(mode="profiling-te"))


@pytest.mark.parametrize(
    ("precision", "weights", "output"),
    [
        ("fp32", torch.float32, torch.float32),
        ("bf16", torch.bfloat16, torch.bfloat16),
        ("fp16", torch.float16, torch.float16),
        ("amp-bf16", torch.float32, torch.bfloat16),
        ("amp-fp16", torch.float32, torch.float16),
    ],
)
def test_a_precision_sets_the_types_of_weights_and_outputs(precision, weights, output):
    try:
        live = session(gated, "train_step", precision=precision)
    except Skipped as reason:
        pytest.skip(str(reason))
    assert live.placed.parameters[0].dtype is weights
    assert live.outputs()[0].dtype is output
    scaled = any("non_finite_check" in name for name in events(live))
    assert scaled == (precision == "amp-fp16")
