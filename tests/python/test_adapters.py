"""LoRA adapters on the real ESM-2 8M and the tiny ESM-1b and ESM C, against peft."""

import json

import peft
import pytest
import reference
import torch
import transformers

SEQUENCE = reference.protein(150)
ESM1B = reference.FIXTURES / "models" / "esm1b"
ESMC = reference.FIXTURES / "models" / "esmc"
ATTENTION = ["query", "key", "value"]


def trained(source, kind, config, dtype=torch.float32):
    """A model with an adapter in which every trainable parameter has moved."""
    torch.manual_seed(0)
    base = getattr(transformers, kind).from_pretrained(source, dtype=dtype).float()
    model = peft.get_peft_model(base, config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(0.02 * torch.randn_like(parameter))
    return model


def embed(infer, model, tmp_path, status=0):
    fasta = reference.write_fasta(tmp_path / "in.fasta", [SEQUENCE])
    paths = ["--model", model, "--input", fasta, "--output", tmp_path / "out.zspy"]
    return infer(*paths, "--device=cpu", "--per-residue", status=status)


def assert_matches(infer, folder, tmp_path, encoder, base):
    assert "warning" not in embed(infer, folder, tmp_path).stderr
    (rows,) = reference.residues(tmp_path / "out.zspy", encoder.config.num_hidden_layers)
    expected = reference.hidden_states(encoder, SEQUENCE)[-1, 1:-1]
    error = reference.relative_error(rows, expected)
    print(f"error {error:.1e}")
    assert error <= reference.LIMITS["f32"]
    unadapted = reference.hidden_states(reference.load(base), SEQUENCE)[-1, 1:-1]
    assert reference.relative_error(unadapted, expected) > 0.01


CASES = {
    "plain": ("AutoModel", {"target_modules": ATTENTION}),
    "rank-stabilised": ("AutoModelForMaskedLM", {"target_modules": ATTENTION, "use_rslora": True}),
    "sequence classifier": (
        "AutoModelForSequenceClassification",
        {"target_modules": [*ATTENTION, "dense"], "task_type": "SEQ_CLS"},
    ),
    "token classifier with biases": (
        "AutoModelForTokenClassification",
        {"target_modules": ATTENTION, "task_type": "TOKEN_CLS", "bias": "all"},
    ),
    "all linears": ("AutoModelForMaskedLM", {"target_modules": "all-linear", "bias": "lora_only"}),
    "some layers": (
        "AutoModel",
        {
            "target_modules": ["dense"],
            "exclude_modules": ["intermediate.dense"],
            "layers_to_transform": [0, 5],
            "rank_pattern": {"5.output.dense": 2},
            "alpha_pattern": {"attention.output.dense": 40},
        },
    ),
    "tokens and whole modules": (
        "AutoModelForMaskedLM",
        {
            "target_modules": ["word_embeddings", "query"],
            "modules_to_save": ["layer.5.output", "emb_layer_norm_after", "LayerNorm"],
        },
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_adapter_alone_matches_peft(infer, tmp_path, case):
    kind, options = CASES[case]
    model = trained(reference.ESM2_8M, kind, peft.LoraConfig(r=8, lora_alpha=16, **options))
    model.save_pretrained(tmp_path / "adapter", safe_serialization=case != "plain")
    encoder = model.get_base_model().base_model
    assert_matches(infer, tmp_path / "adapter", tmp_path, encoder, reference.ESM2_8M)
    verdict = json.loads(infer("validate", tmp_path / "adapter", "--json", "--no-canary").stdout)
    assert (verdict["adapter"]["base"], verdict["warnings"]) == (reference.ESM2_8M, [])


@pytest.mark.parametrize(
    ("base", "kind", "options"),
    [
        (ESM1B, "AutoModel", {"target_modules": ["position_embeddings", "value"]}),
        (
            ESMC,
            "AutoModelForTokenClassification",
            {"target_modules": ".*_proj", "task_type": "TOKEN_CLS"},
        ),
    ],
)
def test_the_other_families_match_peft(infer, tmp_path, base, kind, options):
    model = trained(base, kind, peft.LoraConfig(r=8, lora_alpha=32, **options))
    model.save_pretrained(tmp_path / "adapter")
    assert_matches(infer, tmp_path / "adapter", tmp_path, model.get_base_model().base_model, base)


def test_an_adapter_beside_bf16_weights_matches_transformers_in_f32(infer, tmp_path):
    folder, config = tmp_path / "model", peft.LoraConfig(target_modules=ATTENTION, lora_alpha=16)
    reference.load(reference.ESM2_8M).bfloat16().save_pretrained(folder)
    trained(folder, "AutoModel", config).save_pretrained(folder)
    assert_matches(infer, folder, tmp_path, reference.load(folder), reference.ESM2_8M)


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (peft.LoraConfig(target_modules=ATTENTION, use_dora=True), "DoRA"),
        (peft.LoraConfig(target_modules=ATTENTION, init_lora_weights="pissa"), "pissa"),
        (peft.LoraConfig(target_modules=ATTENTION, init_lora_weights="olora"), "olora"),
        (peft.IA3Config(target_modules=["key"], feedforward_modules=[]), "IA3"),
        (peft.LoHaConfig(target_modules=ATTENTION), "LOHA"),
    ],
)
def test_another_kind_is_refused_by_name(infer, tmp_path, config, name):
    trained(ESM1B, "AutoModel", config).save_pretrained(tmp_path / "adapter")
    assert name in embed(infer, tmp_path / "adapter", tmp_path, status=1).stderr
