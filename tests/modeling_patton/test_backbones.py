"""One suite for every family of backbones."""

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM, AutoTokenizer, PreTrainedTokenizerFast

import linklm
from modeling_patton import PattonForPretraining, PattonModel
from modeling_patton.stock import to_stock

SHAPE = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4, "initializer_range": 0.2}
ROBERTA = {"intermediate_size": 48, "max_position_embeddings": 42, "type_vocab_size": 1}
FAMILIES = {
    "bert": {"intermediate_size": 48, "max_position_embeddings": 40},
    "roberta": ROBERTA,
    "xlm-roberta": ROBERTA,
    "distilbert": {"hidden_dim": 48, "max_position_embeddings": 40},
    "modernbert": {
        **{"intermediate_size": 48, "max_position_embeddings": 40, "local_attention": 6},
        **{"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2},
    },
}
TEXTS = ["w1 w2 w3 w4 w5", "", " ".join(f"w{number}" for number in range(38)), "w7 w8 w9 w3 w3 w1 w0 w20 w21 w22"]


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    """The folder of a stock model with its word head. As in RoBERTa, padding is token 1."""
    folder, special = tmp_path_factory.mktemp(request.param), ["<s>", "<pad>", "</s>", "<unk>"]
    words = [*special, *(f"w{number}" for number in range(120)), "<mask>"]
    backend = Tokenizer(models.WordLevel({word: place for place, word in enumerate(words)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    roles = dict(zip(["cls_token", "pad_token", "sep_token", "unk_token"], special, strict=True))
    PreTrainedTokenizerFast(tokenizer_object=backend, mask_token="<mask>", **roles).save_pretrained(folder)
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        request.param, vocab_size=len(words), pad_token_id=1, **SHAPE, **FAMILIES[request.param]
    )
    model = AutoModelForMaskedLM.from_config(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.05)
    model.save_pretrained(folder)
    return folder


def tokens(folder, texts=TEXTS):
    return AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt", return_token_type_ids=False)


def neighbors(folder, texts):
    return {f"neighbor_{name}": rows[:, None] for name, rows in tokens(folder, texts).items()}


def test_without_graph_attention_it_is_its_stock_model(family):
    stock, inputs = AutoModelForMaskedLM.from_pretrained(family), tokens(family)
    model, real = PattonForPretraining.from_backbone(family, use_graph_attention=False), inputs["attention_mask"].bool()
    hidden = model.patton(**inputs).last_hidden_state[real]
    torch.testing.assert_close(hidden, stock.base_model(**inputs).last_hidden_state[real], atol=1e-4, rtol=0)
    torch.testing.assert_close(model.word_head(hidden), stock(**inputs).logits[real], atol=1e-4, rtol=0)


def test_the_stock_model_made_from_it_is_the_one_it_came_from(family):
    inputs, made = tokens(family), to_stock(PattonModel.from_backbone(family))
    original = AutoModel.from_pretrained(family)
    assert type(made) is type(original)
    torch.testing.assert_close(made(**inputs).last_hidden_state, original(**inputs).last_hidden_state)


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_a_vector_depends_on_its_neighbours_and_not_on_its_batch(family, pooling):
    model = PattonModel.from_backbone(family, pooling=pooling)
    together = model(**tokens(family), **neighbors(family, TEXTS[::-1]), output_tokens=False).pooler_output
    for text, other, vector in zip(TEXTS, TEXTS[::-1], together, strict=True):
        apart = model(**tokens(family, [text]), **neighbors(family, [other])).pooler_output[0]
        torch.testing.assert_close(vector, apart, atol=1e-4, rtol=0)
        assert (vector - model(**tokens(family, [text])).pooler_output[0]).abs().max() > 1e-3


def test_every_token_sees_the_neighbours_even_in_a_window(family):
    model = PattonModel.from_backbone(family, num_hidden_layers=2)
    first, second = (model(**tokens(family, TEXTS[2:3]), **neighbors(family, [other])) for other in ("w1", "w2 w9"))
    assert (first.last_hidden_state - second.last_hidden_state).abs().amax(2).min() > 1e-5


def test_a_text_past_the_last_position_is_refused(family):
    with pytest.raises(ValueError, match="takes at most 40"):
        PattonModel.from_backbone(family)(**tokens(family, [f"{TEXTS[2]} w1"]))


@pytest.mark.parametrize(("recipe", "bf16"), [("default", True), ("paper", False)])
def test_it_trains_saves_and_embeds(family, train, tmp_path, recipe, bf16):
    settings = {"max_steps": 2, "per_device_train_batch_size": 8, "learning_rate": 1e-3, "recipe": recipe, "bf16": bf16}
    assert 0 < train(tmp_path, model_name_or_path=family, **settings)["train_loss"] < 1e3
    model, start = AutoModel.from_pretrained(tmp_path), PattonModel.from_backbone(family)
    assert not torch.equal(model.layers[1].qkv.weight, start.layers[1].qkv.weight)
    texts = [TEXTS[0], TEXTS[3]]
    vectors = torch.tensor(linklm.Embedder(tmp_path, bf16=bf16).encode(texts))
    expected = model(**tokens(tmp_path, texts)).pooler_output
    torch.testing.assert_close(vectors, expected, atol=0.05 if bf16 else 1e-4, rtol=0)
