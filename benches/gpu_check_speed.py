"""The steps of gpu-check that measure. PyTorch takes seconds to import, so only its users do."""

import subprocess
import sys
from collections import defaultdict
from functools import partial

from gpu_check_bench import Bench, Findings

# A job has fallbacks of its own, but none after a kernel has hung or taken the context with it.
DETOURS = [
    [],
    ["--attention", "plain"],
    ["--residual", "norm"],
    ["--attention", "plain", "--residual", "norm"],
    ["--precision", "f32"],
]
# Four batches: enough for a first figure, and some ten seconds on the slowest GPU.
FIRST_TOKENS = 130_000
FIRST_JOB_SECONDS = 40
# For a step that is run with no earlier figure to size its work by.
ASSUMED_RATE = 100_000
SEPARATE_ADD = " (with an add that a job fuses into the norm: compare the paths by `block`)"


def rate(summary: Findings) -> int:
    return round(float(summary["tokens"] / summary["embed_seconds"]))


def tokens_for(bench: Bench, seconds: float) -> int:
    """As many as the large model takes in that time."""
    return bench.size(round(seconds * bench.known().get("tokens_per_s", ASSUMED_RATE)), 300)


def first_working_job(bench: Bench) -> tuple[list[str], Findings]:
    sequences = bench.random_proteins(bench.size(FIRST_TOKENS, 100))
    model = bench.large_model()
    for flags in DETOURS:
        try:
            return flags, bench.embed(model, sequences, *flags, timeout=FIRST_JOB_SECONDS)
        except subprocess.SubprocessError as error:
            fate = "hung" if isinstance(error, subprocess.TimeoutExpired) else "failed"
            bench.log.say(f"The job {fate} with {' '.join(flags) or 'the defaults'}.")
    sys.exit("no job ran")


def throughput(bench: Bench) -> None:
    """With every setting at its default, or else as near to that as runs."""
    seconds = 0.2 if bench.rehearsal else 10.0
    flags, summary = first_working_job(bench)
    while True:
        details = ["tokens", "embed_seconds", "command_seconds", "fallbacks"]
        bench.store(flags=flags, **{key: summary[key] for key in details})
        bench.keep(tokens_per_s=rate(summary))
        bench.log.say(f"{rate(summary):,} tokens/s over {summary['embed_seconds']:.1f} s")
        if summary["embed_seconds"] >= seconds:
            break
        tokens = 1.2 * max(seconds * rate(summary), summary["tokens"])
        summary = bench.embed(bench.large_model(), bench.random_proteins(tokens), *flags)
    if summary["repeats"] != 0:
        sys.exit("the input has repeats")
    if flags or summary["fallbacks"]:
        sys.exit(f"the figure is not that of the defaults: {flags or summary['fallbacks']}")


def fastest_algorithms(algorithms: list[Findings]) -> Findings:
    by_matmul = defaultdict(list)
    for algorithm in algorithms:
        path = f", residual {algorithm['residual']}" if algorithm["residual"] else ""
        by_matmul[algorithm["matmul"] + path].append(algorithm)
    choices = {}
    for matmul, candidates in by_matmul.items():
        best, first = min(candidates, key=lambda it: it["seconds"]), candidates[0]
        choices[f"fastest {matmul}"] = (
            f"algorithm {best['rank']}, {best['ns_per_token']} ns a token "
            f"(algorithm {first['rank']}: {first['ns_per_token']}), "
            + " + ".join(best["kernels"] or ["kernels not named"])
            + (SEPARATE_ADD if best["residual"] == "norm" else "")
        )
    return choices


def kernels(bench: Bench) -> None:
    quick = ["--quick"] if bench.rehearsal else []
    report, passed = bench.report("doctor", "--device", "cuda:0", "--timings", *quick)
    timings, algorithms = report.get("timings", []), report.get("algorithms", [])
    for timing in timings + algorithms:
        timing["ns_per_token"] = round(timing["seconds"] / timing["tokens"] * 1e9, 2)
    bench.store(timings=timings, algorithms=algorithms)
    bench.store(**fastest_algorithms(algorithms))

    import gpu_check_peer as peer

    bandwidth, speed = peer.roofline(bench.device, side=bench.size(8192, 64))
    bench.keep(copy_bytes_per_s=round(bandwidth), product_flop_per_s=round(speed))
    for timing in timings + algorithms:
        least = max(timing["bytes"] / bandwidth, timing["flop"] / speed)
        timing["share_of_roofline"] = round(least / timing["seconds"], 3)
    bench.store(timings=timings, algorithms=algorithms)
    for timing in timings:
        figures = f"{timing['ns_per_token']:8.2f} ns a token, {timing['share_of_roofline']:4.0%}"
        bench.log.say(f"{figures} of the roofline: {timing['name']}")
    if not passed:
        sys.exit("something could not be timed")


def settings(bench: Bench) -> None:
    """Whole jobs, each with one setting changed. Their rates compare only with each other."""
    sequences = bench.random_proteins(tokens_for(bench, seconds=4))
    budgets = (256,) if bench.rehearsal else (16_384, 65_536, 8192, 4096, 2048)
    changes = [{}, {"--residual": "linear"}, {"--residual": "norm"}]
    changes += [{"--batch-tokens": str(budget)} for budget in budgets] + [{}]
    needed = bench.known().get("flags", [])
    rates: dict[str, int] = {}
    failures = []
    for change in changes:
        options = dict(zip(needed[::2], needed[1::2], strict=True)) | change
        name = " ".join(f"{flag} {value}" for flag, value in options.items()) or "the defaults"
        flags = [f"{flag}={value}" for flag, value in options.items()]
        try:
            summary = bench.embed(bench.shallow_model(), sequences, *flags)
        except subprocess.CalledProcessError:
            failures.append(name)
            continue
        name += "".join(f", after {taken['fallback']}" for taken in summary["fallbacks"])
        # The first setting is also run last, which shows how much of a difference is noise.
        name += ", again" if name in rates else ""
        rates[name] = rate(summary)
        bench.log.say(f"{rates[name]:12,} tokens/s: {name}")
        best = max(rates, key=lambda name: rates[name])
        choice = f"{best}, at {rates[best] / next(iter(rates.values())):.3f} of {next(iter(rates))}"
        bench.store(rate_by_setting=rates, **{"fastest setting": choice})
    if failures:
        sys.exit(f"the job failed with: {', '.join(failures)}")


def transformers(mode: str, bench: Bench) -> None:
    import gpu_check_peer as peer

    model = peer.Peer(bench.large_model(), bench.device, compiled=mode == "compiled")
    sequences = bench.random_proteins(bench.size(4_000_000, 600))
    measure = partial(model.tokens_per_s, sequences, tokens_for(bench, seconds=0.7))
    rates = {}
    for size in (2, 4) if bench.rehearsal else (32, 64, 128, 256):
        rates[size] = measure(batch_size=size, seconds=0)
        bench.keep(**{f"{mode}_rate_by_batch_size": rates})
    best = max(rates, key=lambda size: rates[size])
    steady = measure(batch_size=best, seconds=bench.size(10, 0))
    bench.keep(**{f"{mode}_peer_tokens_per_s": steady, f"{mode}_peer_versions": peer.versions()})
