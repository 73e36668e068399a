"""The model against outputs of the PATTON authors' code, on a tiny random checkpoint in their format."""

import json
from pathlib import Path

import pytest
import torch

from modeling_patton import PattonForPretraining, PattonModel

GOLDEN = Path(__file__).parents[1] / "golden"
EXPECTED = json.loads((GOLDEN / "expected.json").read_text())
NODES = EXPECTED["query"] + EXPECTED["key"]


def pad(row, value=0, length=10):
    return row + [value] * (length - len(row))


@pytest.fixture
def inputs():
    ids = torch.tensor([pad(node["input_ids"]) for node in NODES])
    neighbors = torch.tensor([[pad(row) for row in pad(node["neighbor_input_ids"], [], 5)] for node in NODES])
    return {
        "input_ids": ids,
        "attention_mask": (ids != 0).long(),
        "neighbor_input_ids": neighbors,
        "neighbor_attention_mask": (neighbors != 0).long(),
    }


def test_hidden_states_match(inputs):
    output = PattonModel.from_backbone(GOLDEN / "checkpoint")(**inputs)
    for row, node in enumerate(NODES):
        expected = torch.tensor(node["last_hidden_state"])
        torch.testing.assert_close(output.last_hidden_state[row, : len(expected)], expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(output.pooler_output[row], expected[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("mnp_weight", "nmlm_weight"), [(1, 1), (1, 0), (0, 1)])
def test_losses_match_and_each_can_be_switched_off(inputs, mnp_weight, nmlm_weight):
    model = PattonForPretraining.from_backbone(GOLDEN / "checkpoint", mnp_weight=mnp_weight, nmlm_weight=nmlm_weight)
    negatives = torch.zeros(8, 8, dtype=torch.bool)
    negatives[:4, 4:] = ~torch.eye(4, dtype=torch.bool)
    output = model(
        **inputs,
        labels=torch.tensor([pad(node["labels"], -100) for node in NODES]),
        pairs=torch.arange(8).view(2, 4).T,
        negatives=negatives,
        is_key=torch.arange(8) >= 4,
    )
    losses = EXPECTED["losses"]
    expected = mnp_weight * losses["mnp"] + nmlm_weight * (losses["nmlm_query"] + losses["nmlm_key"])
    assert output.loss.item() == pytest.approx(expected, abs=1e-4)
    assert (output.mnp_loss is None, output.nmlm_loss is None) == (not mnp_weight, not nmlm_weight)
