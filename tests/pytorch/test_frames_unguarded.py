"""Dynamo reads much without a guard. Two jobs that differ only there must not share a frame.

Each case is a module's source, in which `V` is 0 for one job and 1 for the other.
"""

import logging
import sys
import types

import pytest
import torch
from torch._dynamo.utils import counters

from uopd.torch.traces.bodies import IS_KNOWN_RELEASE, KNOWN_RELEASE

pytestmark = pytest.mark.skipif(not IS_KNOWN_RELEASE, reason=f"needs PyTorch {KNOWN_RELEASE}")

START = """
import abc, collections, dataclasses, enum, functools, operator, sys, threading, types, typing
import torch
from torch._dynamo.comptime import comptime
from torch.utils import _pytree as pytree

X, ARGUMENT = torch.arange(12.0).reshape(3, 4), None
other = sys.modules["other"]
class Plain: pass
plain = Plain()

def attempt(read, error):
    try:
        return read()
    except error:
        return 7
"""
END = "\ndef function(x, argument): return x + ({})"
ABSTRACT = "class A(abc.ABC): pass\nif V: A.register(Plain)\n"
# No guard leads to the default of a special method of an object that the traced code makes.
DEFAULT = "{}\nclass New:\n  def __call__(self, it=it): return {}"
SHUFFLED = "items = {}([8, 0] if V else [0, 8])"

# A module's statements, and an expression whose value is not the same in the two jobs.
DIFFERENCES = {
    "shadowed built-in": ("if V: abs = operator.neg", "abs(2)"),
    "shadowed in a callee": ("if V: abs = operator.neg\ndef g(): return abs(2)", "g()"),
    "absent global": ("if V: K = 3", "attempt(lambda: K, NameError)"),
    "module's absent name": ("if V: other.K = 3", "attempt(lambda: other.K, AttributeError)"),
    "absent slot": (
        "class B: __slots__ = ('a',)\nb = B()\nif V: b.a = 1",
        "attempt(lambda: b.a, AttributeError)",
    ),
    "absent from a thread": (
        "local = threading.local()\nif V: local.a = 1",
        "attempt(lambda: local.a, AttributeError)",
    ),
    "computed name": ("if V: Plain.a1 = 1", "hasattr(Plain(), 'a' + str(1))"),
    "global that is a local": ("a = [1]\nARGUMENT = [5] if V else a", "argument[0] + a[0]"),
    "local that is a global": (
        "a = [1]\nplain.a = [5] if V else a\nARGUMENT = plain",
        "a[0] + argument.a[0]",
    ),
    "tensor that is a global": ("a = torch.ones(4)\nARGUMENT = a * 2 if V else a", "a + argument"),
    "registered instance": (ABSTRACT, "isinstance(plain, (int, A))"),
    "registered subclass": (ABSTRACT, "issubclass(Plain, A)"),
    "matched class": (
        ABSTRACT + "def g():\n  match plain:\n    case A(): return 1\n  return 2",
        "g()",
    ),
    "matched sequence": (
        (
            "class B:\n  def __len__(self): return 0\nb = B()\n"
            "if V: collections.abc.Sequence.register(B)\n"
            "def g():\n  match b:\n    case [*_]: return 1\n  return 2"
        ),
        "g()",
    ),
    "protocol": (
        (
            "@typing.runtime_checkable\nclass A(typing.Protocol):\n  def go(self): pass\n"
            "if V: Plain.go = lambda self: 1"
        ),
        "isinstance(plain, A)",
    ),
    "pytree": (
        "if V: pytree.register_pytree_node(Plain, lambda x: ([1], None), lambda *parts: 7)",
        "pytree.tree_map(lambda leaf: 1, [plain])[0]",
    ),
    "dataclass's field": (
        (
            "@dataclasses.dataclass\nclass B:\n"
            "  a: int = dataclasses.field(default=1, metadata={'k': V})"
        ),
        "dataclasses.fields(B())[0].metadata['k']",
    ),
    "enum's attribute": ("class E(enum.Enum): A = 1\nE.A.k = V", "E(1).k"),
    "enum's missing value": (
        (
            "class E(enum.Enum):\n  A, B = 1, 2\n"
            "  @classmethod\n  def _missing_(cls, value): return cls(1 + V)"
        ),
        "E(5).value",
    ),
    "enum's text": (
        "class E(enum.Enum):\n  A = 1\n  def __str__(self): return 'a' * V",
        "len(f'{E.A}')",
    ),
    "metaclass's equality": (
        (
            "class M(type):\n  def __eq__(cls, x): return V == 1\n  __hash__ = type.__hash__\n"
            "class B(metaclass=M): pass"
        ),
        "B == int",
    ),
    "class's item": ("class B:\n  def __class_getitem__(cls, key): return V", "B[1]"),
    "set as a list": (SHUFFLED.format("set"), "list(items)[0]"),
    "frozenset as a list": (SHUFFLED.format("frozenset"), "[*items][0]"),
    "set as a tuple": (SHUFFLED.format("set"), "tuple(items)[0]"),
    "set as a text": (SHUFFLED.format("set"), "int(str(items)[1])"),
    "default module": (DEFAULT.format("it = other\nit.K = V", "it.K"), "New()()"),
    "default function": (
        DEFAULT.format("def it(): pass\nit.__doc__ = 'a' * V", "len(it.__doc__)"),
        "New()()",
    ),
    "default marker": (
        DEFAULT.format("mark = object()\nit = object() if V else mark", "it is mark"),
        "New()()",
    ),
    "folded function": (
        (
            "def g(): return V\n"
            "torch._dynamo.substitute_in_graph(g, can_constant_fold_through=True)(lambda: 0)"
        ),
        "g()",
    ),
    "error for an answer": (
        "if V: torch.distributed.init_process_group('fake', rank=1, world_size=2)",
        "attempt(torch.distributed.get_rank, ValueError)",
    ),
    "tensor's base": ("if V: X = X.clone()", "x._base is None"),
    "tensor's storage": (
        "X = torch.arange(20.0 + V)[:12].view(3, 4)",
        "x.untyped_storage().size()",
    ),
    "tensor as a parameter": ("if V: X._is_param = True", "isinstance(x, torch.nn.Parameter)"),
}

# Likewise, with the cause that is logged.
UNKNOWABLE = [
    (
        "class M(type):\n  def __instancecheck__(cls, x): return V\nclass A(metaclass=M): pass",
        "isinstance(plain, A)",
        "M.__instancecheck__ decides",
    ),
    (DEFAULT.format("it = (V,) * 99", "it[5]"), "New()()", "no guard leads into a tuple"),
    (DEFAULT.format("it = [[V] * 99]", "it[0][5]"), "New()()", "no guard leads into a list"),
    (DEFAULT.format("it = collections.OrderedDict(a=V)", "it['a']"), "New()()", "OrderedDict"),
    (
        "def g(): return V\nclass E(enum.Enum):\n  A = 1\n  def __str__(self): return 'a' * g()",
        "len(f'{E.A}')",
        "does not see what E.__str__ reads",
    ),
    (
        "class B:\n  k = V\n  def __class_getitem__(cls, key): return cls.k",
        "B[1]",
        "does not see what B.__class_getitem__ reads",
    ),
    ("if V: Plain.k = 1", "len(dir(Plain))", "calls dir()"),
    ("def g(context): pass", "comptime(g) or V", "with comptime"),
]


@pytest.fixture
def run_job(monkeypatch):
    """Checks a job against eager, and returns its result and how many graphs Dynamo made."""
    # Importing it registers the fake process group.
    pytest.importorskip("torch.testing._internal.distributed.fake_pg")

    def run(statements, expression, value):
        torch._dynamo.reset()
        for name in ("other", "job"):
            monkeypatch.setitem(sys.modules, name, job := types.ModuleType(name))
        job.V, before = value, counters["stats"]["unique_graphs"]
        exec(compile(START + statements + END.format(expression), "job.py", "exec"), vars(job))  # noqa: S102
        compiled = torch.compile(job.function, backend="uopd", options={"skip_dynamo": True})
        result = compiled(job.X, job.ARGUMENT)
        assert result.equal(job.function(job.X, job.ARGUMENT))
        return result.tolist(), counters["stats"]["unique_graphs"] - before

    yield run
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("case", DIFFERENCES)
def test_only_an_equal_job_finds_the_frame(case, run_job):
    results, graphs = zip(*[run_job(*DIFFERENCES[case], v) for v in (0, 0, 1)], strict=True)
    assert results[0] != results[2]
    assert graphs == (1, 0, 1)


@pytest.mark.parametrize(("statements", "expression", "cause"), UNKNOWABLE)
def test_a_frame_that_reads_what_cannot_be_listed_is_not_stored(
    statements, expression, cause, run_job, caplog
):
    caplog.set_level(logging.INFO, "uopd")
    assert [run_job(statements, expression, v)[1] for v in (0, 0, 1)] == [1, 1, 1]
    assert cause in caplog.text


def test_a_sets_order_does_not_count_for_membership(run_job):
    assert [run_job(SHUFFLED.format("set"), "8 in items", v)[1] for v in (0, 1)] == [1, 0]
