"""Whatever can change a trace changes its key. Ranks, devices, paths and groups' names do not."""

import contextlib
import functools
import importlib.util
import os
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.debug import _clear_sharding_prop_cache
from torch.distributed.tensor.experimental import register_sharding
from torch.distributed.tensor.parallel import loss_parallel
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from tests.pytorch.test_trace_cache import new_process
from uopd.torch.traces import description, key, pickling
from uopd.torch.traces.bodies import IS_KNOWN_RELEASE, KNOWN_RELEASE
from uopd.torch.traces.store import Uncacheable

aten = torch.ops.aten
CACHES_DTENSORS = pytest.mark.skipif(not IS_KNOWN_RELEASE, reason=f"needs PyTorch {KNOWN_RELEASE}")


def keyed(function, *inputs, **options):
    """The key of the function's one graph, or the Uncacheable, and the graph."""
    found = []

    def backend(module, example_inputs):
        try:
            found.append((key.key_of(module, example_inputs), module))
        except Uncacheable as cause:
            found.append((cause, module))
        return module.forward

    torch._dynamo.reset()
    torch.compile(function, backend=backend, fullgraph=True, **options)(*inputs)
    return found[0]


def digest(function, *inputs, **options):
    found, _ = keyed(function, *inputs, **options)
    assert not isinstance(found, Uncacheable), found
    return found.digest


def assert_distinct(*digests):
    assert len(set(digests)) == len(digests)


def leaf(*shape):
    return torch.ones(shape, requires_grad=True)


@contextlib.contextmanager
def setting(change, value, usual):
    change(value)
    try:
        yield
    finally:
        change(usual)


def attribute(owner, name, value):
    return setting(functools.partial(setattr, owner, name), value, getattr(owner, name))


def with_a_foreign_decomposition():
    table = key.decompositions() | {aten.elu.default: lambda x, *rest: x}
    digest_of_table = key._decompositions_digest.__wrapped__
    return mock.patch.multiple(
        key, decompositions=lambda: table, _decompositions_digest=digest_of_table
    )


def with_other_code(owner, name, value):
    with mock.patch.object(owner, name, value):
        versions = description.versions.__wrapped__()
    return mock.patch.object(description, "versions", lambda: versions)


SETTINGS = {
    "pytorch's version": lambda: with_other_code(torch, "__version__", "2.0"),
    "our sources and partitioner": lambda: with_other_code(
        description.Path, "read_bytes", lambda path: b"edited"
    ),
    "a decomposition": with_a_foreign_decomposition,
    "the tag": lambda: torch.compiler.config.patch(cache_key_tag="other"),
    "no_grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "autocast's type": lambda: torch.autocast("cpu", torch.float16),
    "tf32 products": lambda: attribute(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    "tf32 convolutions": lambda: attribute(torch.backends.cudnn.conv, "fp32_precision", "ieee"),
    "determinism": lambda: setting(torch.use_deterministic_algorithms, True, False),
    "the default type": lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
    "anomaly mode": lambda: torch.autograd.set_detect_anomaly(True),
    "attention's kernels": lambda: sdpa_kernel(SDPBackend.MATH),
    "onednn": lambda: attribute(torch.backends.mkldnn, "enabled", False),
    "cudnn": lambda: attribute(torch.backends.cudnn, "enabled", False),
    "the cpu": lambda: mock.patch.object(torch.backends.cpu, "get_cpu_capability", lambda: "Z"),
    "aotautograd's settings": lambda: torch._functorch.config.patch(activation_memory_budget=0.5),
    "dynamo's settings": lambda: torch._dynamo.config.patch(trace_autograd_ops=True),
    "quantized activations": lambda: torch._inductor.config.patch(
        post_grad_fusion_options={"activation_quantization_aten_pass": {}}
    ),
}


def test_each_version_and_setting_has_a_key_of_its_own():
    x, keys = leaf(3), {}
    for name, context in {"none": contextlib.nullcontext, **SETTINGS}.items():
        with context():
            assert keys.setdefault(digest(torch.sin, x), name) == name
    assert keys[digest(torch.sin, x)] == "none"


def test_each_kind_of_input_has_a_key_of_its_own():
    x = torch.ones(2, 2)
    inputs = [x, x.t(), x[:1], x.double(), x[0].expand(2, 2), x._neg_view(), leaf(2, 2)]
    inputs += [leaf(2, 2).clone(), x.to("meta"), leaf(2, 2)]
    inputs[-1].grad_dtype = torch.float64
    assert_distinct(*[digest(torch.sin, each) for each in inputs])


def test_an_offset_counts_only_if_the_graph_looks_at_storage():
    first, second = torch.ones(2, 4)
    assert digest(torch.sin, first) == digest(torch.sin, second)
    assert_distinct(*[digest(lambda x: x.as_strided([2], [1]) + 1, x) for x in (first, second)])


def test_tensors_that_the_module_holds_are_keyed_by_how_they_overlap():
    def held(*tensors):
        root = nn.Module()
        for i, x in enumerate(tensors):
            root.register_buffer(f"b{i}", x)
        graph = torch.fx.Graph()
        graph.output([graph.get_attr(f"b{i}") for i in range(len(tensors))])
        with FakeTensorMode(shape_env=pickling.ShapeEnv()):
            example = torch.ones(1)
        return key.key_of(torch.fx.GraphModule(root, graph), [example]).digest

    x, y = torch.ones(4), torch.zeros(4)
    assert held(x[:2], y[:2]) == held(y[:2], x[:2])
    assert_distinct(held(x[:2], y[:2]), held(x[:2], x[:2]), held(x[:2], x[1:3]))


def test_constants_that_compare_equal_have_different_keys():
    x, numbers = torch.ones(2), (0, 0.0, -0.0, False, 0j)
    assert_distinct(*[digest(lambda x, n=n: x * n, x) for n in numbers])
    assert_distinct(*[digest(lambda x, n=n: x * torch.tensor([n, 1]), x) for n in (2, 3)])
    assert_distinct(digest(lambda x, y: x * y - x, x, -x), digest(lambda x, y: x * y - y, x, -x))


def test_symbolic_sizes_are_keyed_by_what_is_known_of_them_and_by_magnitude():
    def bounded(x):
        return x + 1, "no" if x.shape[0] % 3 else "yes"  # A guard, but the same graph.

    keys = [digest(bounded, torch.ones(n), dynamic=True) for n in (4, 5, 6)]
    assert keys[0] == keys[1] != keys[2]
    keys = [digest(bounded, torch.ones(n), dynamic=True) for n in (4, 1000, 1001)]
    assert keys[0] != keys[1] == keys[2]


def test_the_bodies_of_functions_and_checkpoints_count():
    def with_backward(factor):
        class Scale(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x + 1)
            backward = staticmethod(lambda ctx, gradient: gradient * factor)

        return lambda x: Scale.apply(x)

    def with_checkpoint(body, *saved):
        context = functools.partial(create_selective_checkpoint_contexts, list(saved))
        return lambda x: checkpoint(body, x, use_reentrant=False, context_fn=context)

    functions = [with_backward(2), with_backward(3), with_checkpoint(lambda x: x.cos())]
    functions += [with_checkpoint(lambda x: x.sin(), *ops) for ops in ([], [aten.sin.default])]
    assert_distinct(*[digest(function, leaf(2)) for function in functions])
    assert digest(with_backward(2), leaf(2)) == digest(with_backward(2), leaf(2))


FACTORS = {"outer": 2}
LAYER = nn.Identity()


def scaled(gradient):
    return gradient * FACTORS["outer"]


def custom_op(name, backward, fake=torch.empty_like):
    op = torch.library.custom_op(f"keys::{name}", mutates_args=(), schema="(Tensor x) -> Tensor")
    op = op(lambda x: x + 1)
    op.register_fake(lambda x: fake(x))
    op.register_autograd(backward)
    return lambda x: op(x)


def test_all_that_a_custom_op_can_do_to_a_trace_counts(monkeypatch):
    def closing_over(factor):
        return lambda ctx, gradient: gradient * factor

    def key_with(*rules):
        return digest(custom_op("op", *rules), leaf(2))

    keys = [key_with(closing_over(2)), key_with(closing_over(3))]
    keys += [key_with(closing_over(2), torch.ones_like), key_with(lambda ctx, g: g + 2)]
    for factor in (2, 3):
        monkeypatch.setitem(FACTORS, "outer", factor)
        keys.append(key_with(lambda ctx, gradient: scaled(gradient)))
        custom_op("inner", closing_over(factor))
        keys.append(key_with(lambda ctx, gradient: torch.ops.keys.inner(gradient)))
    assert_distinct(*keys)
    assert key_with(closing_over(2)) == keys[0]


def test_the_body_of_an_allowed_function_counts_under_any_name():
    def allowed(factor):
        function = torch.compiler.allow_in_graph(functools.wraps(F.elu)(lambda x: x * factor))
        del function.__wrapped__
        return lambda x: function(x)

    assert_distinct(*[digest(allowed(factor), leaf(2)) for factor in (2, 3)])


def library_op():
    library = torch.library.Library("keys_library", "FRAGMENT")
    library.define("op(Tensor x) -> Tensor")
    library.impl("op", torch.sin, "CompositeImplicitAutograd")
    return lambda x, alive=library: torch.ops.keys_library.op(x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: custom_op("op", lambda ctx, g: g * float(os.environ["SCALE"])),
        lambda: custom_op("op", lambda ctx, g: g * torch.distributed.get_rank()),
        lambda: custom_op("op", lambda ctx, g: g * (g.device.index or 1)),
        lambda: custom_op("op", lambda ctx, g: LAYER(g)),
        library_op,
        lambda: lambda x: TwoTensor(x, x + 1).sin(),
    ],
    ids=["environment", "rank", "device", "object", "opaque op", "subclass"],
)
def test_what_no_key_can_hold_is_not_cached(make):
    assert isinstance(keyed(make(), leaf(2))[0], Uncacheable)


def test_a_file_s_path_and_its_names_do_not_count(tmp_path):
    def loaded(name):
        path = tmp_path / f"{name}.py"
        path.write_text(f"# {name}\n" * len(name) + f"def f({name}): return {name}.sin() + 1")
        spec = importlib.util.spec_from_file_location(name, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.f

    assert digest(loaded("a"), leaf(2)) == digest(loaded("other"), leaf(2))


def test_a_graph_moves_to_other_devices_that_relate_alike():
    def described(source, destination):
        about, graph = description.Description(), torch.fx.Graph()
        x = graph.placeholder("x")
        graph.output(graph.call_function(aten._to_copy.default, (x,), {"device": destination}))
        with FakeTensorMode():
            x.meta["val"] = torch.empty(2, device=source)
        about.add_nodes(graph.nodes, "val")
        return about, torch.fx.GraphModule({}, graph)

    gpus = [torch.device("cuda", i) for i in range(4)]
    (first, module), (second, _) = described(*gpus[:2]), described(*gpus[2:])
    assert first.key() == second.key() != described(gpus[0], gpus[0])[0].key()
    moved = pickling.loads(pickling.dumps(module, first.surroundings), second.surroundings)
    x, copy, _ = moved.graph.nodes
    assert [x.meta["val"].device, copy.kwargs["device"]] == gpus[2:]


def test_a_collective_is_keyed_by_its_group_s_size_and_moves_to_another_group():
    def on(rank, members):
        dist.init_process_group("fake", rank=rank, world_size=4, store=FakeStore())
        try:
            name = [dist.new_group(members) for _ in range(rank + 1)][-1].group_name
            ops = torch.ops._c10d_functional
            step = keyed(lambda x: ops.wait_tensor(ops.all_reduce(x, "sum", name)), torch.ones(2))
            return *step, name
        finally:
            dist.destroy_process_group()

    (first, module, _), (second, _, name) = on(0, [0, 1]), on(3, [2, 3])
    assert first.digest == second.digest != on(0, [0, 1, 2])[0].digest
    moved = pickling.loads(pickling.dumps(module, first.surroundings), second.surroundings)
    assert [x.args[2] for x in moved.graph.nodes if len(x.args) == 3] == [name]


@contextlib.contextmanager
def mesh_of(rank, shape=(2, 2)):
    """The last axis of a mesh of four ranks."""
    dist.init_process_group("fake", rank=rank, world_size=4, store=FakeStore())
    try:
        yield init_device_mesh("cpu", shape, mesh_dim_names=("data", "tensor"))["tensor"]
    finally:
        _clear_sharding_prop_cache()  # It would give this mesh to ops on an equal one.
        dist.destroy_process_group()


def gathered(x):
    return x.redistribute(placements=[Replicate()]).to_local() + 1


@CACHES_DTENSORS
def test_a_dtensor_is_keyed_by_its_placement_and_by_the_rank_s_position_in_its_mesh():
    def on(rank, placement, shape=(2, 2)):
        with mesh_of(rank, shape) as mesh:
            x = DTensor.from_local(torch.ones(4, 4), mesh, [placement])
            return digest(gathered, x)

    placements = Shard(0), Shard(1), Replicate(), Partial(), Partial("max")
    keys = [on(0, each) for each in placements]
    assert_distinct(*keys, on(1, Shard(0)), on(0, Shard(0), (1, 4)))
    assert on(2, Shard(0)) == keys[0]


@CACHES_DTENSORS
def test_a_replica_runs_another_s_trace_on_its_own_group():
    for rank, traces in ((1, 1), (3, 0)):  # The first one's group does not exist in the second.
        with mesh_of(rank) as mesh, new_process(traces):
            x = DTensor.from_local(torch.ones(2, 3), mesh, [Shard(0)]).requires_grad_()
            torch.compile(gathered, backend="uopd", fullgraph=True)(x).sum().backward()
            assert x.grad.device_mesh == mesh
            assert x.grad.to_local().tolist() == [[1] * 3] * 2


@contextlib.contextmanager
def with_a_sharding_rule():
    propagator = DTensor._op_dispatcher.sharding_propagator
    tables = [x for x in vars(propagator).values() if isinstance(x, dict)]
    with contextlib.ExitStack() as stack:
        for table in tables:
            stack.enter_context(mock.patch.dict(table))
        register_sharding(aten.digamma.default)(lambda x: [([Replicate()], [Replicate()])])
        yield


@CACHES_DTENSORS
@pytest.mark.parametrize(
    ("context", "dynamic", "cause"),
    [
        (with_a_sharding_rule, False, "sharding rule"),
        (loss_parallel, False, "handlers"),
        (contextlib.nullcontext, True, "symbolic"),
    ],
)
def test_what_may_shard_a_dtensor_otherwise_is_not_cached(context, dynamic, cause):
    with mesh_of(0) as mesh, context():
        x = DTensor.from_local(torch.ones(4, 4), mesh, [Shard(0)])
        assert cause in str(keyed(gathered, x, dynamic=dynamic)[0])
