"""The simulator's rules for the host's side, each broken by a small program of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

BUILD = Path(__file__).parents[1] / "cuda_sim" / "build"
CAUGHT = 86

# It leaves a context current, with a stream and 256 bytes of memory.
PRELUDE = """
from ctypes import *

cuda = CDLL("libcuda.so.1")

def new(function, *arguments):
    handle = c_void_p()
    assert function(byref(handle), *arguments) == 0
    return handle

def ptx(body, target):
    return f'''.version 8.0
.target sm_{target}
.visible .entry k(.param .u64 address)
{{ .reg .b32 %r<9>; .reg .b64 %rd<9>; ld.param.u64 %rd1, [address]; {body} }}'''.encode()

def kernel(body="", target=70):
    return new(cuda.cuModuleGetFunction, new(cuda.cuModuleLoadData, ptx(body, target)), b"k")

def launch(function, blocks=1, threads=32, shared=0):
    arguments = (c_void_p * 1)(addressof(memory))
    shape = (blocks, 1, 1, threads, 1, 1, shared)
    return cuda.cuLaunchKernel(function, *shape, stream, arguments, None)

def plan(release, operands, result):
    lt = CDLL(f"libcublasLt.so.{release}")
    product, preference = new(lt.cublasLtMatmulDescCreate, 68, 0), new(lt.cublasLtMatmulPreferenceCreate)
    lt.cublasLtMatmulDescSetAttribute(product, 3, byref(c_int(1)), c_size_t(4))
    lt.cublasLtMatmulPreferenceSetAttribute(preference, 3, byref(c_int(0)), c_size_t(4))
    a, d = (new(lt.cublasLtMatrixLayoutCreate, t, *[c_int64(8)] * 3) for t in (operands, result))
    found, results = c_int(), create_string_buffer(96 * 20)
    shapes = (new(lt.cublasLtCreate), product, a, a, d, d)
    return lt.cublasLtMatmulAlgoGetHeuristic(*shapes, preference, 20, results, byref(found)), found.value

F32, F16, BF16 = 0, 2, 14
assert cuda.cuInit(0) == 0
cuda.cuCtxSetCurrent(new(cuda.cuDevicePrimaryCtxRetain, 0))
stream, memory = new(cuda.cuStreamCreate, 1), new(cuda.cuMemAlloc_v2, c_size_t(256))
"""


@pytest.fixture(scope="module")
def program():
    folder = subprocess.run([BUILD], capture_output=True, text=True, check=True).stdout.strip()

    def run(code, **settings):
        environment = {**os.environ, "LD_LIBRARY_PATH": folder}
        environment |= {f"CUDA_SIM_{name.upper()}": str(value) for name, value in settings.items()}
        command = [sys.executable, "-S", "-c", PRELUDE + code]
        return subprocess.run(command, capture_output=True, text=True, check=False, env=environment)

    return run


@pytest.mark.parametrize(
    ("code", "rule"),
    [
        ("kernel('popc.b32 %r1, %r2;')", "the instruction is unknown, in `popc.b32 %r1, %r2`"),
        ("kernel('cp.async.wait_all;', target=75)", "needs sm_80"),
        ("kernel('cvt.rn.bf16x2.f32 %r1, %r2, %r3;', target=75)", "needs sm_80"),
        ("kernel('ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r1,%r2,%r3,%r4}, [%r5];')", "sm_75"),
        ("kernel('ld.param.u32 %r1, [address];')", "has another type"),
        ("kernel('add.s32 %r1, %r2;')", "another number of operands"),
        ("launch(kernel(), blocks=0)", "the grid is empty"),
        ("launch(kernel(), threads=1056)", "the block is too large"),
        ("launch(kernel(), shared=49 << 10)", "needs an opt-in"),
        ("launch(kernel()); cuda.cuMemFree_v2(memory)", "freed while work is queued"),
        ("cuda.cuDevicePrimaryCtxRelease_v2(0)", "outlives its context"),
        (
            "k = kernel(); cuda.cuCtxPushCurrent_v2(new(cuda.cuDevicePrimaryCtxRetain, 1)); launch(k)",
            "belongs to another context",
        ),
        ("plan(12, F16, BF16)", "does not list these types together"),
    ],
)
def test_a_broken_rule_ends_the_process(program, code, rule):
    done = program(code, devices=2)
    assert (done.returncode, rule in done.stderr) == (CAUGHT, True), done.stderr


@pytest.mark.parametrize(
    ("capability", "kib"), [(70, 96), (75, 64), (80, 163), (86, 99), (90, 227)]
)
def test_the_limit_of_shared_memory_follows_the_gpu(program, capability, kib):
    for extra, status in [(0, 0), (1, CAUGHT)]:
        code = f"cuda.cuFuncSetAttribute(kernel(), 8, {kib * 1024 + extra})"
        assert program(code, capability=capability).returncode == status


def test_a_target_newer_than_the_gpu_does_not_load_and_the_log_says_why(program):
    code = """
log = create_string_buffer(200)
options, values = (c_int * 2)(5, 6), (c_void_p * 2)(addressof(log), 200)
print(cuda.cuModuleLoadDataEx(byref(c_void_p()), ptx("", 80), 2, options, values), log.value)
"""
    assert program(code, capability=75).stdout.startswith("218 b'error: .target sm_80 is newer")
    assert program(code, capability=90).stdout == "0 b''\n"


def test_a_result_is_not_there_before_the_wait_for_it(program):
    code = """
launch(kernel("setp.eq.s32 %p, %tid.x, 0; @%p st.global.v4.b32 [%rd1], {7, 7, 7, 7}; .reg .pred %p;"))
word = c_int()
cuda.cuMemcpyDtoHAsync_v2(byref(word), memory, c_size_t(4), stream)
print(word.value, cuda.cuStreamSynchronize(stream), word.value)
"""
    assert program(code).stdout == "-1 0 7\n"


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("ld.global.u32 %r1, [%rd1+256];", 700),
        ("ld.global.u32 %r1, [%rd1+2];", 716),
        ("trap;", 719),
    ],
)
def test_a_sticky_error_comes_from_the_next_wait_and_from_every_later_call(program, body, error):
    code = f"""
k = kernel({body!r})
print(launch(k), cuda.cuStreamSynchronize(stream), launch(k), end=" ")
print(cuda.cuMemAlloc_v2(byref(c_void_p()), c_size_t(8)))
"""
    assert program(code, fault="sticky-addresses").stdout == f"0 {error} {error} {error}\n"


@pytest.mark.parametrize(
    ("capability", "call", "status_and_candidates"),
    [
        (70, "plan(12, F16, F32)", (0, 8)),
        (70, "plan(13, F16, F32)", (8, 0)),
        (75, "plan(13, F16, F32)", (0, 8)),
        (75, "plan(12, BF16, BF16)", (15, 0)),
        (80, "plan(12, BF16, BF16)", (0, 8)),
    ],
)
def test_cublaslt_plans_only_for_gpus_and_types_that_it_has(
    program, capability, call, status_and_candidates
):
    assert program(f"print({call})", capability=capability).stdout == f"{status_and_candidates}\n"
