"""Threads, forks, Ctrl-C, progress and simulated CUDA."""

import io
import re
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import esm_infer
import pytest
from esm_infer import _progress, _tasks
from numpy.testing import assert_array_equal
from package_support import ROOT, TINY, protein, python

SIMULATED = ROOT / "tests/cuda_sim/run"
# A model, with work that takes far longer than a test's patience, and a way to act during it.
SETTING = """
import itertools
model = esm_infer.Model(TINY, device="cpu", threads=1, max_residues=400)
expected = model.embed("MKTAYIAKQR")
stem = protein(0, 1000)
endless = ["".join(start) + stem for start in itertools.product("ADEKLMPRSV", *["ADEKLMPR"] * 4)]

def once_under_way(action):
    def update(display, task):
        if task.stage() and task.stage()[1] > 0:
            esm_infer._progress.Display.update = lambda *_: None
            action()
    esm_infer._progress.Display.update = update

def in_child(action):
    child = os.fork()
    if child == 0:
        signal.alarm(PATIENCE_SECONDS // 2)
        action()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0

def works(model):
    assert (model.embed("MKTAYIAKQR") == expected).all()

def refuses(action, words):
    try:
        action()
    except esm_infer.Error as error:
        assert words in str(error), error
    else:
        raise AssertionError("it was not refused")
"""


def with_model(code):
    return python(SETTING + textwrap.dedent(code))


def test_threads_that_share_a_model_each_get_their_own_results(model):
    lists = [[protein(seed, 20 + seed), protein(seed + 50, 9)] for seed in range(24)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(model.embed, lists, [1, 2, 3] * 8))
    for sequences, layer, result in zip(lists, [1, 2, 3] * 8, results, strict=True):
        assert_array_equal(result, model.embed(sequences, layer))


def test_ctrl_c_ends_a_call_and_the_model_serves_the_next():
    done = with_model("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        once_under_way(threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start)
        try:
            model.embed(endless)
        except KeyboardInterrupt:
            works(model)
            print("interrupted")
    """)
    assert done.stdout == "interrupted\n"


def test_a_forked_child_uses_its_parents_model_or_its_own():
    with_model("""
        in_child(lambda: (works(model), in_child(lambda: works(model))))
        in_child(lambda: works(esm_infer.Model(TINY, device="cpu")))
        in_child(lambda: globals().pop("model"))
        works(model)
    """)


def test_a_child_forked_during_a_call_is_told_to_load_the_model_again():
    with_model("""
        def child():
            refuses(lambda: works(model), "forked during a call")
            works(esm_infer.Model(TINY, device="cpu"))

        under_way = threading.Event()
        once_under_way(under_way.set)
        threading.Thread(target=model.embed, args=[endless], daemon=True).start()
        under_way.wait()
        in_child(child)
    """)


def test_a_child_forked_within_a_call_does_not_wait_for_it():
    with_model("""
        def fork():
            child = os.fork()
            if child:
                sys.exit(os.waitpid(child, 0)[1] != 0)

        once_under_way(fork)
        refuses(lambda: model.embed(endless), "goes on in its parent")
    """)


def test_a_forked_child_runs_jobs_and_validates_as_its_parent_did(tmp_path):
    for name in ("parent", "child"):
        (tmp_path / f"{name}.toml").write_text(
            f'model.source = "{TINY}"\ninput.fasta = "{ROOT}/configs/example.fasta"\n'
            f'output.path = "{name}.zspy"\nrun.device = "cpu"\n'
        )
    with_model(f"""
        def everything(name):
            for _ in range(2):
                output = esm_infer.run("{tmp_path}/" + name + ".toml")["output"]
            assert esm_infer.open(output).vectors().shape == (12, 48)
            assert esm_infer.validate(TINY, against=TINY).perplexity > 1

        everything("parent")
        in_child(lambda: everything("child"))
    """)


def test_simulated_cuda_works_here_and_in_a_child_that_was_forked_before_its_use():
    code = """
        esm_infer.open(ROOT / "tests/fixtures/archives/layout1.zspy").vectors()
        in_child(lambda: esm_infer.Model(TINY, device="cuda", max_residues=40).embed("MKT"))
        gpu = esm_infer.Model(TINY, device="cuda", precision="f16", max_residues=40)
        assert (gpu.device, gpu.precision) == ("cuda:0", "f16")
        np.testing.assert_allclose(gpu.embed("MKTAYIAKQR"), expected, atol=2e-2)
        in_child(lambda: refuses(lambda: gpu.embed("MKT"), "fork"))
        in_child(lambda: refuses(lambda: esm_infer.Model(TINY, device="cuda"), "fork"))
    """
    python(SETTING + textwrap.dedent(code), SIMULATED)


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("stream", "progress", "pattern"),
    [
        (Terminal, True, r"(\rembedding: \d+%, [\d,]+ tokens[^\r\n]*|\r +\r)+(?<= \r)"),
        (Notebook, True, r"(\rembedding: \d+%, [\d,]+ tokens[^\r\n]*|\r +\r)+(?<= \r)"),
        (io.StringIO, True, r"embedding: \d+%, [\d,]+ tokens[^\r\n]*\n"),
        (Terminal, False, ""),
    ],
)
def test_a_long_call_shows_progress_as_suits_its_stream(monkeypatch, stream, progress, pattern):
    model = esm_infer.Model(TINY, device="cpu", progress=progress)
    monkeypatch.setattr(sys, "stderr", stream())
    model.embed("MKT")
    assert sys.stderr.getvalue() == ""

    monkeypatch.setattr(_progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(_tasks, "STEP_SECONDS", 0.001)
    model.embed([protein(seed, 1000) for seed in range(30)])
    assert re.fullmatch(pattern, sys.stderr.getvalue())
