"""The checkpoint gate on the real ESM-2 8M: faults planted in it, and copies in other forms."""

import io
import json
import re
import shutil
import struct
from pathlib import Path

import pytest
import reference
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load, load_file, save, save_file

WEIGHTS = "model.safetensors"
KEY = "esm.encoder.layer.3.attention.self.key.weight"
QUERY = "esm.encoder.layer.3.attention.self.query.weight"


@pytest.fixture(scope="module")
def original():
    return Path(snapshot_download(reference.ESM2_8M, allow_patterns=["*.json", "*.txt", WEIGHTS]))


@pytest.fixture
def folder(original, tmp_path):
    """A model's folder that lacks only its weights."""
    folder = tmp_path / "model"
    shutil.copytree(original, folder, ignore=shutil.ignore_patterns("*.safetensors", "*.bin"))
    yield folder
    shutil.rmtree(folder)


def verdict(infer, *arguments, status=0):
    return json.loads(infer("validate", *arguments, "--json", status=status).stdout)


def job(infer, model, tmp_path, sequences, *flags, status=0):
    fasta = reference.write_fasta(tmp_path / "in.fasta", sequences)
    paths = ["--model", model, "--input", fasta, "--output", tmp_path / "out.zspy"]
    return infer(*paths, "--device=cpu", *flags, status=status)


def edited(edit):
    return lambda file: save(edit(load(file)))


def with_value(value):
    def plant(tensors):
        tensors[KEY][17, 5] = value
        return tensors

    return edited(plant)


def with_repeated_name(file):
    (length,) = struct.unpack_from("<Q", file)
    header = file[8 : 8 + length].replace(QUERY.encode(), KEY.encode())
    return struct.pack("<Q", len(header)) + header + file[8 + length :]


def pickled(**options):
    def write(file):
        buffer = io.BytesIO()
        torch.save(load(file), buffer, **options)
        return buffer.getvalue()

    return write


FAULTS = {
    "lfs pointer": (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    "error page": (lambda _: b"<!DOCTYPE html><title>502</title>", "HTML page"),
    "zip renamed": (pickled(), "zip archive, as PyTorch"),
    "pickle renamed": (pickled(_use_new_zipfile_serialization=False), "Python pickle"),
    "cut short": (lambda file: file[:20_000_000], "31384292 bytes were expected, and 20000000"),
    "trailing bytes": (lambda file: file + b"\n", "31384292 bytes were expected, and 31384293"),
    "second half zeros": (
        lambda file: file[: len(file) // 2].ljust(len(file), b"\0"),
        "layer.3.attention.output.dense.weight is all zeros",
    ),
    "nan": (with_value(torch.nan), f"{KEY} holds NaN"),
    "infinity": (with_value(torch.inf), f"{KEY} holds an infinity"),
    "tensor missing": (
        edited(lambda tensors: {name: tensors[name] for name in tensors.keys() - {KEY}}),
        f"{KEY} is missing",
    ),
    "no tensors": (edited(lambda _: {}), "has no tensors"),
    "name twice": (with_repeated_name, f"{KEY} is listed twice"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named_by_validate_and_by_a_job(
    infer, original, folder, tmp_path, fault
):
    plant, cause = FAULTS[fault]
    (folder / WEIGHTS).write_bytes(plant((original / WEIGHTS).read_bytes()))
    assert cause in infer("validate", folder, status=1).stdout
    assert cause in job(infer, folder, tmp_path, ["MKT"], status=1).stderr
    assert not list(tmp_path.glob("out.zspy*"))


def transposed(name, tensor):
    is_projection = name.endswith("attention.output.dense.weight")
    return name, tensor.T.contiguous() if is_projection else tensor


def swapped(name, tensor):
    other = {"query": "key", "key": "query"}
    return re.sub("query|key", lambda found: other[found[0]], name), tensor


def reversed_layers(name, tensor):
    return re.sub(r"layer\.(\d)", lambda found: f"layer.{5 - int(found[1])}", name), tensor


@pytest.mark.parametrize("botch", [transposed, swapped, reversed_layers])
def test_a_botched_conversion_fails_only_the_perplexity_check(infer, original, folder, botch):
    tensors = load_file(original / WEIGHTS)
    save_file(dict(botch(*item) for item in tensors.items()), folder / WEIGHTS)
    found = verdict(infer, folder, status=1)
    assert [error["check"] for error in found["errors"]] == ["perplexity"]
    assert found["perplexity"] >= 20
    assert verdict(infer, folder, "--no-canary")["passed"]


# Measured with transformers.
@pytest.mark.parametrize(
    ("source", "perplexity"), [(reference.ESM2_8M, 8.5), ("facebook/esm2_t12_35M_UR50D", 5.5)]
)
def test_published_models_pass_with_no_warning(infer, source, perplexity):
    found = verdict(infer, source)
    assert (found["errors"], found["warnings"]) == ([], [])
    assert found["perplexity"] == pytest.approx(perplexity, abs=0.05)


def test_the_report_is_that_of_the_python_script(infer, original):
    report = infer("inspect", WEIGHTS, "--output", "-", cwd=original).stdout
    assert report == (reference.FIXTURES / "schematics" / "esm2_t6_8M.schematics.txt").read_text()


def saved_again(kind="EsmForMaskedLM", dtype=torch.float32, **options):
    def write(original, folder):
        model = getattr(transformers, kind).from_pretrained(original)
        model.to(dtype).save_pretrained(folder, **options)

    return write


def saved_by_pytorch(dtype=torch.float32, shards=1):
    """As transformers 4 did, and as ESM-2 3B is published."""

    def write(original, folder):
        tensors = load_file(original / WEIGHTS)
        state = {name: t.to(dtype) if t.is_floating_point() else t for name, t in tensors.items()}
        state["lm_head.decoder.weight"] = state["esm.embeddings.word_embeddings.weight"]
        if shards == 1:
            torch.save(state, folder / "pytorch_model.bin")
            return
        files = [f"pytorch_model-{index + 1:05}-of-{shards:05}.bin" for index in range(shards)]
        places = {name: files[index % shards] for index, name in enumerate(state)}
        for file in files:
            torch.save({name: state[name] for name in state if places[name] == file}, folder / file)
        index = {"metadata": {}, "weight_map": places}
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps(index))

    return write


def without_checksums(original, folder):
    torch.serialization.set_crc32_options(False)
    try:
        saved_by_pytorch()(original, folder)
    finally:
        torch.serialization.set_crc32_options(True)


def without_frequencies(original, folder):
    tensors = load_file(original / WEIGHTS)
    save_file({name: tensors[name] for name in tensors if "inv_freq" not in name}, folder / WEIGHTS)


FORMS = {
    "masked lm": saved_again(),
    "bare encoder": saved_again("EsmModel"),
    "sequence classifier": saved_again("EsmForSequenceClassification"),
    "token classifier": saved_again("EsmForTokenClassification"),
    "f16": saved_again(dtype=torch.float16),
    "bf16": saved_again(dtype=torch.bfloat16),
    "shards": saved_again(max_shard_size="10MB"),
    "no inv_freq": without_frequencies,
    "bin": saved_by_pytorch(),
    "bin without checksums": without_checksums,
    "bin in bf16": saved_by_pytorch(torch.bfloat16),
    "bin in f16 shards": saved_by_pytorch(torch.float16, shards=2),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_passes_and_matches_transformers_on_it(infer, original, folder, tmp_path, form):
    FORMS[form](original, folder)
    found = verdict(infer, folder)
    assert (found["errors"], found["warnings"]) == ([], [])

    sequence = reference.protein(150)
    job(infer, folder, tmp_path, [sequence], "--per-residue")
    (rows,) = reference.residues(tmp_path / "out.zspy", 6)
    expected = reference.hidden_states(reference.load(folder), sequence)[-1, 1:-1]
    assert reference.relative_error(rows, expected) <= reference.LIMITS["f32"]


def test_a_copy_that_transformers_saved_equals_its_original(infer, original, folder):
    saved_again()(original, folder)
    assert verdict(infer, folder, "--against", "esm2_t6_8M_UR50D")["against"]["changed"] == []
    assert verdict(infer, original, "--against", folder)["against"]["changed"] == []


def test_a_resized_model_runs_unless_its_new_token_can_be_in_a_sequence(
    infer, original, folder, tmp_path
):
    model = transformers.EsmForMaskedLM.from_pretrained(original)
    model.resize_token_embeddings(35, mean_resizing=False)
    model.save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(original)
    for token, status in [("<phospho>", 0), ("J", 1)]:
        tokenizer.add_tokens([token])
        tokenizer.save_pretrained(folder)
        done = job(infer, folder, tmp_path, ["MKT"], status=status)
    assert 'adds the token "J"' in done.stderr


@pytest.mark.parametrize(
    ("edit", "options", "cause"),
    [
        (lambda state: state, {"_use_new_zipfile_serialization": False}, "before version 1.6"),
        (lambda state: state, {"pickle_protocol": 4}, "pickle protocol 4"),
        (lambda state: {"model": state}, {}, '"model", which is not a plain tensor'),
        (lambda state: state | {KEY: torch.ones(320, 640)[:, ::2]}, {}, "strided view"),
        (lambda state: state | {KEY: state[KEY].int()}, {}, f"{KEY} has the type int32"),
        (lambda state: state | {f"{KEY}_mask": state[KEY] > 0}, {}, "_mask is unexpected"),
    ],
)
def test_no_part_of_a_pytorch_file_is_dropped(infer, original, folder, edit, options, cause):
    torch.save(edit(load_file(original / WEIGHTS)), folder / "pytorch_model.bin", **options)
    assert cause in infer("validate", folder, status=1).stdout
