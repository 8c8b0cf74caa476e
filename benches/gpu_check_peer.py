"""The PyTorch side of gpu-check: the reference, the random model, the roofline and the peer."""

import itertools
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from numpy.typing import NDArray
from safetensors import safe_open

BOS, PAD, EOS = 0, 1, 2
IDS = {letter: 4 + index for index, letter in enumerate("LAGVSERTIDPKQNFYMHWCXBUZO")}
HEAD_SIZE = 64
REFERENCE_BATCH = 64

library: Any = transformers
library.logging.set_verbosity_error()
library.logging.disable_progress_bar()
torch.set_grad_enabled(False)


def versions() -> dict[str, str]:
    return {"torch": torch.__version__, "transformers": transformers.__version__}


def tokenize(sequences: list[str], device: str) -> torch.Tensor:
    rows = [torch.tensor([BOS, *map(IDS.__getitem__, text), EOS]) for text in sequences]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD).to(device)


def load(folder: Path, dtype: torch.dtype, device: str) -> Any:
    options = {"add_pooling_layer": False, "attn_implementation": "sdpa"}
    model = library.EsmModel.from_pretrained(folder, **options).to(device, dtype).eval()
    # Some releases compute the rotary frequencies afresh, and the stored ones are the right ones.
    opener: Any = safe_open
    with opener(folder / "model.safetensors", "pt") as file:
        names = file.keys()
        stored = [file.get_tensor(name) for name in names if name.endswith("inv_freq")]
    for name, buffer in model.named_buffers():
        if stored and name.endswith("inv_freq"):
            buffer.copy_(stored[0])
    return model


def residues(folder: Path, sequences: list[str], device: str) -> list[NDArray[Any]]:
    """The last layer in true f32, which is PyTorch's default for products."""
    model = load(folder, torch.float32, device)
    batches = [tokenize([sequence], device) for sequence in sequences]
    outputs = [model(ids, attention_mask=ids != PAD).last_hidden_state for ids in batches]
    return [output[0, 1:-1].cpu().numpy() for output in outputs]


def mean_rows(model: Any, ids: torch.Tensor) -> torch.Tensor:
    rows = model(ids, attention_mask=ids != PAD).last_hidden_state
    is_residue = (ids > EOS).unsqueeze(-1)
    means: torch.Tensor = (rows * is_residue).sum(1, dtype=torch.float32) / is_residue.sum(1)
    return means


def means(folder: Path, sequences: list[str], device: str) -> list[NDArray[Any]]:
    """The mean of each protein's last layer, in f32. Only proteins of one length share a batch."""
    model = load(folder, torch.float32, device)
    found: dict[str, NDArray[Any]] = {}
    for _, group in itertools.groupby(sorted(sequences, key=len), key=len):
        while batch := list(itertools.islice(group, REFERENCE_BATCH)):
            vectors = mean_rows(model, tokenize(batch, device)).cpu().numpy()
            found.update(zip(batch, vectors, strict=True))
    return [found[sequence] for sequence in sequences]


def save_random_model(like: Path, folder: Path, device: str, width: int, layers: int) -> None:
    """The model in `like` at another size, with random biases and norms, and attention not flat."""
    config = library.EsmConfig.from_pretrained(like)
    config.hidden_size, config.intermediate_size = width, 4 * width
    config.num_hidden_layers, config.num_attention_heads = layers, width // HEAD_SIZE
    torch.manual_seed(0)
    with torch.device(device):
        model = library.EsmForMaskedLM(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0, 0.1)
        elif parameter.ndim == 1:
            parameter.normal_(1, 0.1)
        elif "embeddings" in name:
            parameter.normal_(0, 1)
        else:
            # Queries and keys of this size give scores that spread by about 2.
            gain = 1.4 if ".query." in name or ".key." in name else 0.7
            parameter.normal_(0, gain / parameter.shape[1] ** 0.5)
    model.half().save_pretrained(folder, max_shard_size="10GB")
    if (like / "vocab.txt").exists():
        shutil.copy(like / "vocab.txt", folder)


def seconds_per_call(call: Callable[[], object], device: str, at_least: float) -> float:
    def finish(calls: int) -> float:
        for _ in range(calls):
            call()
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    begun = finish(0)
    start = finish(1)
    calls = max(1, int(at_least / (start - begun)))
    total, end = calls, finish(calls)
    while end - start < at_least:
        calls = max(1, int((at_least - (end - start)) / (end - start) * total))
        total, end = total + calls, finish(calls)
    return (end - start) / total


def roofline(device: str, side: int) -> tuple[float, float]:
    """The bytes/s of a large copy, counting both directions, and the FLOP/s of a large product."""
    left, right = torch.randn(2, side, side, device=device, dtype=torch.float16)
    source, target = torch.randn(2, 4 * side * side, device=device)
    copy = seconds_per_call(lambda: target.copy_(source), device, at_least=0.2)
    product = seconds_per_call(lambda: left @ right.T, device, at_least=0.5)
    return 2 * source.nbytes / copy, 2 * side**3 / product


class Peer:
    """transformers in f16 with SDPA. Tokenising, uploading and writing are left out of its time."""

    def __init__(self, folder: Path, device: str, compiled: bool) -> None:
        self.device = device
        self.model = load(folder, torch.float16, device)
        # Layer by layer: they share one compilation, where the whole model would take minutes.
        for layer in self.model.encoder.layer if compiled else []:
            layer.compile(dynamic=True, backend="inductor" if device == "cuda" else "eager")

    def tokens_per_s(
        self, sequences: list[str], sample_tokens: int, batch_size: int, seconds: float
    ) -> int:
        """Over batches from all along the length-sorted input, each of which has run once before."""
        ordered = sorted(sequences, key=len)
        starts = range(0, len(ordered) - batch_size + 1, batch_size)
        stride = min(len(starts), max(1, sum(map(len, ordered)) // sample_tokens))
        chosen = [ordered[start : start + batch_size] for start in starts[stride // 2 :: stride]]
        batches = [tokenize(batch, self.device) for batch in chosen]

        def embed() -> torch.Tensor:
            return torch.cat([mean_rows(self.model, ids) for ids in batches]).cpu()

        tokens = sum(len(sequence) + 2 for batch in chosen for sequence in batch)
        return round(tokens / seconds_per_call(embed, self.device, at_least=seconds))
