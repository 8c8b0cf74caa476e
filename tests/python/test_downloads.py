"""A real download into a cache that Python's client shares, and TLS with a private authority."""

import hashlib
import json
import os
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import reference
import transformers
from huggingface_hub import hf_hub_download, scan_cache_dir


def test_python_reads_the_cache_that_a_cold_download_leaves(infer, tmp_path):
    environment = {**os.environ, "HF_HUB_CACHE": str(tmp_path)}
    verdict = json.loads(infer("validate", "esm2_t6_8M_UR50D", "--json", env=environment).stdout)

    cache = scan_cache_dir(tmp_path)
    (repository,) = cache.repos
    assert (cache.warnings, repository.repo_id) == ([], reference.ESM2_8M)
    assert repository.refs["main"].commit_hash == verdict["revision"]
    offline = {"cache_dir": tmp_path, "local_files_only": True}
    weights = Path(hf_hub_download(reference.ESM2_8M, "model.safetensors", **offline))
    assert hashlib.sha256(weights.read_bytes()).hexdigest() == verdict["sha256"]
    transformers.AutoModel.from_pretrained(reference.ESM2_8M, **offline)
    tokenizer = transformers.AutoTokenizer.from_pretrained(reference.ESM2_8M, **offline)
    assert tokenizer("MK")["input_ids"] == [0, 20, 15, 2]


class Empty(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_error(404)


def test_a_server_is_trusted_only_if_the_systems_certificates_vouch_for_it(infer, tmp_path):
    def certificate(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        subprocess.run(
            ["openssl", "req", "-x509", *key, *files, *options], cwd=tmp_path, check=True
        )

    certificate("authority")
    certificate(
        "server",
        *["-CA", "authority.pem", "-CAkey", "authority.key"],
        *["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"],
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    with HTTPServer(("127.0.0.1", 0), Empty) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {"HF_HOME": tmp_path, "HF_ENDPOINT": f"https://127.0.0.1:{server.server_port}"}
        assert "SSL_CERT_FILE" in infer("validate", "lab/tiny", env=variables, status=3).stderr
        variables["SSL_CERT_FILE"] = tmp_path / "authority.pem"
        assert "has no config.json" in infer("validate", "lab/tiny", env=variables, status=1).stdout
        server.shutdown()
