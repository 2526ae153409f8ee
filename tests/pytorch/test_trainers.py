"""`compile_model` under transformers' Trainer, with batches of varying size."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch._dynamo.utils import counters

import uopd.torch
from tests.pytorch.test_outages import eager_ops_in

logger = transformers.logging.get_logger(__name__)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(20, 8), nn.Linear(8, 20)

    def forward(self, input_ids, labels):
        hidden = self.embedding(input_ids).tanh()
        logger.warning_once("tagging")
        return {"loss": nn.functional.cross_entropy(self.head(hidden).mT, labels)}


def collate(rows):
    tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return {"input_ids": tokens, "labels": tokens.masked_fill(tokens == 0, -100)}


def graphs():
    return counters["stats"]["unique_graphs"]


def test_trainer_needs_one_graph_for_all_lengths_and_a_short_last_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("UOPD_STRICT", "0")
    rows = [torch.randint(1, 20, (3 + 5 * i,)) for i in range(9)]
    ours = Tagger()
    theirs, before = copy.deepcopy(ours), graphs()
    arguments = transformers.TrainingArguments(
        tmp_path,
        per_device_train_batch_size=4,
        num_train_epochs=2,
        optim="sgd",
        learning_rate=0.5,
        use_cpu=True,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
    )
    for model in (uopd.torch.compile_model(ours), theirs):
        transformers.Trainer(model, arguments, collate, rows).train()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert graphs() == before + 1


def test_a_warning_that_is_shown_once_breaks_no_graph(caplog):
    def inner(x):
        logger.warning_once("doubling")
        return x * 2

    compiled = torch.compile(lambda x: inner(x + 1), backend="uopd", fullgraph=True)
    assert [compiled(torch.ones(())) for _ in range(2)] == [4, 4]
    assert caplog.messages.count("doubling") == 1


@pytest.mark.parametrize("strict", ["0", "1"])
def test_single_samples_are_compiled_if_they_recur_or_under_strict(strict, monkeypatch):
    monkeypatch.setenv("UOPD_STRICT", strict)
    model = uopd.torch.compile_model(Tagger().requires_grad_(False))
    before, counts = graphs(), []
    for size in (3, 1, 2, 1, 1, 3):
        model(**collate([torch.arange(1, 6)] * size))
        counts.append(graphs() - before)
    assert counts == ([1, 2, 2, 2, 2, 2] if strict == "1" else [1, 1, 1, 1, 2, 2])
    assert "aten::tanh" not in eager_ops_in(lambda: model(**collate([torch.arange(1, 9)])))


def test_a_compiled_model_may_be_copied_and_compiled_again():
    model, batch = uopd.torch.compile_model(Tagger()), collate([torch.arange(1, 6)] * 2)
    twin = copy.deepcopy(model)
    torch.testing.assert_close(torch.compile(model, backend="uopd")(**batch), twin(**batch))
    with pytest.raises(TypeError, match="takes a torch.nn.Module, not function"):
        uopd.torch.compile_model(collate)
