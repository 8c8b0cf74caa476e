//! Hugging Face ids: what is fetched, from where, and when.

use std::{
    collections::HashSet,
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Mutex, mpsc},
    thread,
};

use serde_json::json;
use sha1::{Digest, Sha1};

use crate::{
    adapters::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, adapter, tuned},
    families::{F32_LIMIT, assert_matches_transformers},
    mock_hub::{COMMIT, Hub, Reply},
    support::{assert_says, fixture, json, stderr},
    weights::{INDEX, Model, SHARDS, WEIGHTS, assert_prints},
};

fn esm2() -> Model {
    Model::copy("esm2")
}

#[track_caller]
fn assert_embeds_as(hub: &Hub, id: &str, expected: &str) {
    let mut command = hub.infer();
    command.args(["--device", "cpu"]);
    assert_matches_transformers(command, id.as_ref(), expected, F32_LIMIT);
}

#[test]
fn a_model_is_downloaded_once_in_one_form_and_then_needs_no_network() {
    let model = esm2();
    model.write("pytorch_model.bin", "not wanted");
    let hash = model.verdict(0)["sha256"].clone();
    let hub = Hub::serve(&model);
    let verdict = json(&hub.validate().arg("--json").assert().success());
    assert_eq!((&verdict["sha256"], verdict["revision"].as_str()), (&hash, Some(COMMIT)));
    assert_eq!(hub.take_downloads(), ["config.json", "vocab.txt", WEIGHTS]);
    let blob = format!("../../blobs/{}", hash.as_str().unwrap());
    assert_eq!(fs::read_link(hub.cached(WEIGHTS)).unwrap().to_str(), Some(&*blob));
    assert_eq!(fs::read_to_string(hub.repository().join("refs/main")).unwrap(), COMMIT);

    hub.validate().assert().success().stderr("");
    hub.validate().args(["--revision", COMMIT]).env("HF_HUB_OFFLINE", "1").assert().success();
    assert_eq!(hub.take_requests().len(), 0);
    hub.validate().args(["--revision", "refs/pr/1"]).assert().success();
    assert_eq!(hub.take_downloads(), [""; 0]);
}

#[test]
fn a_pytorch_file_is_downloaded_where_there_is_nothing_else() {
    let hub = Hub::serve(&Model::pytorch().without("vocab.txt"));
    hub.validate().assert().success();
    assert_eq!(hub.take_downloads(), ["config.json", "pytorch_model.bin"]);
}

#[test]
fn a_shard_that_is_missing_from_the_cache_is_fetched_alone() {
    let hub = Hub::serve(&esm2().sharded());
    hub.validate().assert().success();
    assert_eq!(hub.take_downloads(), ["config.json", "vocab.txt", INDEX, SHARDS[0], SHARDS[1]]);
    fs::remove_file(hub.cached(SHARDS[1]).canonicalize().unwrap()).unwrap();
    hub.validate().assert().success();
    assert_eq!(hub.take_downloads(), [SHARDS[1]]);
}

#[test]
fn the_weights_of_an_unsupported_model_or_adapter_are_not_downloaded() {
    for config in [json!({"model_type": "t5"}), json!({"hidden_act": "t5"})] {
        let hub = Hub::serve(&esm2().with_config(config));
        let verdict = json(&hub.validate().arg("--json").assert().code(1));
        assert_eq!(verdict["errors"].as_array().unwrap().len(), 1);
        assert_eq!(verdict["errors"][0]["check"], "config");
        assert_eq!(hub.take_downloads(), ["config.json"]);
    }
    let hub = Hub::serve(&tuned("esm2", json!({"use_dora": true})));
    assert_prints(hub.validate().assert(), 1, &["DoRA"]);
    assert_eq!(hub.take_downloads(), [ADAPTER_CONFIG]);
}

#[test]
fn offline_mode_sends_no_request() {
    let hub = Hub::serve(&esm2());
    let run = hub.validate().env("HF_HUB_OFFLINE", "True").assert();
    assert_prints(run, 1, &["HF_HUB_OFFLINE forbids", "infer prepare"]);
    assert_eq!(hub.take_requests().len(), 0);
    hub.validate().env("HF_HUB_OFFLINE", "0").assert().success();
}

#[test]
fn a_wrong_name_is_the_users_fault() {
    let hub = Hub::serve(&esm2());
    let run = hub.validate().args(["--revision", "v9"]).assert();
    assert_prints(run, 1, &["revision v9", "spelling"]);
    let run = hub.infer().args(["validate", "lab/tinny"]).assert();
    assert_prints(run, 1, &["401", "spelling", "HF_TOKEN"]);
    assert!(!hub.home.path().join("hub").exists());
}

#[test]
fn a_token_goes_to_the_endpoint_alone_and_nothing_else_is_told() {
    let hub = Hub::serve(&esm2());
    hub.meddle(|request, reply| match request.headers.get("authorization") {
        Some(token) if token == "Bearer good" => reply,
        _ if request.to_store => reply,
        _ => Reply::page(401),
    });
    fs::write(hub.home.path().join("token"), "good\n").unwrap();
    let run = hub.validate().env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1").assert();
    assert_prints(run, 1, &["needs HF_TOKEN"]);
    assert_prints(hub.validate().env("HF_TOKEN", "old").assert(), 1, &["token", "expired"]);
    hub.take_requests();
    hub.validate().assert().success();
    for request in hub.take_requests() {
        assert_eq!(request.headers.contains_key("authorization"), !request.to_store);
        let usual = ["host", "accept", "accept-encoding", "authorization", "user-agent"];
        assert!(request.headers.keys().all(|name| usual.contains(&name.as_str())));
        assert_eq!(request.headers["user-agent"], concat!("esm-infer/", env!("CARGO_PKG_VERSION")));
    }
}

#[test]
fn an_expired_token_does_not_keep_a_public_model_away() {
    let hub = Hub::serve(&esm2());
    hub.meddle(|request, reply| {
        if request.headers.contains_key("authorization") { Reply::page(401) } else { reply }
    });
    let run = hub.validate().env("HF_TOKEN", "old").assert();
    assert_says(run, 0, &["warning", "token", "expired", "hf auth login"]);
}

#[test]
fn a_renamed_model_and_a_mirror_with_its_own_etags_are_followed() {
    let hub = Hub::serve(&esm2());
    hub.meddle(|request, reply| match reply.status {
        401 => {
            Reply::page(307).with("Location", format!("/lab/tiny/resolve/main/{}", request.file))
        }
        200 => reply.with("ETag", format!("W/\"../../{}\"", request.file)),
        _ => reply,
    });
    assert_embeds_as(&hub, "lab/old-name", "esm2");
    let repository = hub.home.path().join("hub/models--lab--old-name");
    assert_eq!(fs::read_dir(repository.join("blobs")).unwrap().count(), 3);

    hub.meddle(|_, reply| {
        let of_the_bytes_alone = hex::encode(Sha1::digest(&reply.body));
        reply.with("ETag", of_the_bytes_alone)
    });
    assert_embeds_as(&hub, "lab/tiny", "esm2");
}

/// A proxy that reports the first line and the password of each tunnel. Returns its address.
fn proxy(tunnels: mpsc::Sender<Vec<String>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let mut server = TcpStream::connect(head[0].split(' ').nth(1).unwrap()).unwrap();
            tunnels.send(head).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let (mut up_from, mut up_to) =
                (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut up_from, &mut up_to));
            thread::spawn(move || io::copy(&mut server, &mut client));
        }
    });
    address
}

#[test]
fn the_proxy_of_the_endpoints_scheme_is_used_unless_no_proxy_names_the_host() {
    let (sender, tunnels) = mpsc::channel();
    let proxy = format!("http://me:secret@{}", proxy(sender));
    for (variable, exceptions, is_used) in [
        ("http_proxy", "", true),
        ("ALL_PROXY", "example.org", true),
        ("https_proxy", "", false),
        ("http_proxy", "10.0.0.0/8,127.0.0.0/8", false),
        ("http_proxy", "127.0.1.0/24", true),
        ("HTTP_PROXY", "example.org, 127.0.0.1", false),
    ] {
        let hub = Hub::serve(&esm2());
        hub.validate().env(variable, &proxy).env("NO_PROXY", exceptions).assert().success();
        let heads: Vec<_> = tunnels.try_iter().collect();
        assert_eq!(heads.len(), if is_used { hub.take_requests().len() } else { 0 }, "{variable}");
        // me:secret, in Base64.
        assert!(heads.iter().all(|head| head.concat().contains("bWU6c2VjcmV0")));
    }
}

#[test]
fn fair_esms_names_work_wherever_a_model_is_named() {
    const NAME: &str = "esm2_t6_8M_UR50D";
    let model = esm2();
    let hub = Hub::serve(&model);
    hub.add("facebook/esm2_t6_8M_UR50D", &model);
    assert_embeds_as(&hub, NAME, "esm2");
    hub.validate().args(["--against", NAME]).assert().success();
    hub.infer().args(["validate", NAME, "--no-canary", "--revision", COMMIT]).assert().success();

    let job = model.path("job.toml");
    fs::write(
        &job,
        format!("model.source = {NAME:?}\ninput.fasta = {:?}", fixture("sequences.fasta")),
    )
    .unwrap();
    let mut prepare = hub.infer();
    prepare.arg("prepare").arg("--config").arg(&job).arg("--output").arg(model.path("o.zspy"));
    prepare.assert().success();

    hub.add("lab/adapter", &adapter("esm2", json!({"base_model_name_or_path": NAME})));
    assert_embeds_as(&hub, "lab/adapter", "esm2_lora");
}

#[test]
fn validate_fetches_the_model_of_a_jobs_file_and_holds_it_to_its_pins() {
    let hub = Hub::serve(&esm2());
    let job = hub.home.path().join("job.toml");
    let validate = |pins: &str| {
        fs::write(&job, format!("[model]\nsource = 'lab/tiny'\n{pins}")).unwrap();
        hub.infer().args(["validate", "--no-canary", "--config"]).arg(&job).assert()
    };
    assert_prints(validate("revision = 'v9'"), 1, &["revision v9"]);
    assert_prints(validate(&format!("sha256 = '{}'", "0".repeat(64))), 1, &["other weights"]);
    validate("").success();
    assert!(hub.cached(WEIGHTS).exists());
}

#[test]
fn an_adapter_alone_is_applied_to_the_base_that_it_names() {
    let hub = Hub::serve(&adapter("esm2", json!({"base_model_name_or_path": "lab/base"})));
    assert_prints(hub.validate().assert(), 1, &["base model lab/base cannot be found"]);
    hub.add("lab/base", &esm2());
    assert_embeds_as(&hub, "lab/tiny", "esm2_lora");
    hub.take_requests();
    let verdict = json(&hub.validate().arg("--json").assert().success());
    assert_eq!(hub.take_requests().len(), 0);
    let found = ["source", "revision", "base", "base_revision"].map(|key| &verdict["adapter"][key]);
    assert_eq!(found, ["lab/tiny", COMMIT, "lab/base", COMMIT]);

    let local = adapter("esm2", json!({"base_model_name_or_path": "lab/base"}));
    assert_embeds_as(&hub, local.folder().to_str().unwrap(), "esm2_lora");
    let pinned = adapter("esm2", json!({"base_model_name_or_path": "lab/base", "revision": "v9"}));
    assert_prints(hub.infer().arg("validate").arg(pinned.folder()).assert(), 1, &["revision v9"]);
}

#[test]
fn an_adapter_beside_weights_is_applied_as_transformers_does_for_an_id() {
    let hub = Hub::serve(&tuned("esm2", json!({"base_model_name_or_path": "lab/tiny"})));
    assert_embeds_as(&hub, "lab/tiny", "esm2_lora");

    // The weights beside it may be merged already, so the named base wins.
    let other = tuned("esm2", json!({"base_model_name_or_path": "lab/base"}));
    other.write(WEIGHTS, "never read");
    hub.add("lab/other", &other);
    hub.add("lab/base", &esm2());
    assert_embeds_as(&hub, "lab/other", "esm2_lora");

    hub.add("lab/lost", &tuned("esm2", json!({"base_model_name_or_path": "/scratch/me/base"})));
    assert_embeds_as(&hub, "lab/lost", "esm2_lora");
    let run = hub.infer().args(["validate", "lab/lost", "--no-canary"]).assert();
    assert_prints(run, 0, &["warning", "/scratch/me/base cannot be found"]);
    hub.take_requests();
    assert_embeds_as(&hub, "lab/lost", "esm2_lora");
    assert_eq!(hub.take_requests().len(), 0);

    // What an id means must not depend on what can be reached.
    hub.add("lab/shut", &tuned("esm2", json!({"base_model_name_or_path": "lab/private"})));
    let run = hub.infer().args(["validate", "lab/shut"]).assert();
    assert_prints(run, 1, &["lab/private cannot be found", "HF_TOKEN", "--local-dir"]);
    let earlier = json!({"base_model_name_or_path": "lab/own", "revision": "v9"});
    hub.add("lab/own", &tuned("esm2", earlier));
    assert_prints(hub.infer().args(["validate", "lab/own"]).assert(), 1, &["revision v9"]);
}

#[test]
fn a_cache_whose_filler_never_asked_for_an_adapter_is_completed() {
    let hub = Hub::serve(&tuned("esm2", json!({})));
    hub.validate().assert().success();
    let offline = || hub.validate().args(["--json", "--quiet"]).env("HF_HUB_OFFLINE", "1").assert();
    fs::remove_file(hub.cached(ADAPTER_CONFIG).canonicalize().unwrap()).unwrap();
    assert_prints(offline(), 1, &["not whole"]);
    for file in [ADAPTER_CONFIG, ADAPTER_WEIGHTS] {
        fs::remove_file(hub.cached(file)).unwrap();
    }
    fs::remove_dir_all(hub.repository().join(".no_exist")).unwrap();
    let warning = json(&offline().success())["warnings"][0]["message"].to_string();
    assert!(warning.contains("If it has a LoRA adapter"), "{warning}");
    hub.take_requests();
    hub.meddle(|_, _| Reply::page(502));
    assert_prints(hub.validate().assert(), 0, &["warning", "If it has a LoRA adapter"]);
    assert_eq!(hub.take_requests().len(), 1);
    hub.behave();
    assert_embeds_as(&hub, "lab/tiny", "esm2_lora");
}

#[test]
fn a_proxys_page_in_answer_to_a_question_does_not_hide_an_adapter() {
    for status in [403, 404] {
        let hub = Hub::serve(&tuned("esm2", json!({})));
        let asked = Mutex::new(HashSet::new());
        hub.meddle(move |request, reply| {
            let is_first = asked.lock().unwrap().insert(request.file.clone());
            if is_first { Reply::page(status) } else { reply }
        });
        assert_embeds_as(&hub, "lab/tiny", "esm2_lora");

        let hub = Hub::serve(&tuned("esm2", json!({})));
        hub.meddle(
            move |it, reply| if it.file == ADAPTER_CONFIG { Reply::page(status) } else { reply },
        );
        assert_prints(hub.validate().assert(), 0, &["warning", ADAPTER_CONFIG]);
        hub.behave();
        assert_embeds_as(&hub, "lab/tiny", "esm2_lora");
    }
}

#[test]
fn a_spell_of_bare_404s_hides_neither_an_adapter_nor_added_tokens_for_good() {
    let hub = Hub::serve(&tuned("esm2", json!({})));
    hub.meddle(|it, reply| if it.file.starts_with("adapter") { Reply::page(404) } else { reply });
    hub.validate().assert().success();
    hub.behave();
    assert_embeds_as(&hub, "lab/tiny", "esm2_lora");

    for file in [ADAPTER_CONFIG, ADAPTER_WEIGHTS] {
        fs::remove_file(hub.cached(file)).unwrap();
    }
    fs::remove_dir_all(hub.repository().join(".not_served")).unwrap();
    hub.meddle(|_, _| Reply::page(404));
    assert_prints(hub.validate().assert(), 0, &["warning", "used without an adapter"]);

    for status in [403, 404] {
        let model = esm2();
        let hub = Hub::serve(model.write("added_tokens.json", r#"{"J": 33}"#));
        hub.meddle(
            move |it, reply| {
                if it.file == "added_tokens.json" { Reply::page(status) } else { reply }
            },
        );
        let warning: &[&str] = if status == 403 { &["warning", "added_tokens.json"] } else { &[] };
        assert_prints(hub.validate().assert(), 0, warning);
        hub.behave();
        assert_prints(hub.validate().assert(), 1, &["added_tokens.json", "\"J\""]);
    }
}

#[test]
fn only_hugging_faces_own_word_of_an_absent_file_is_passed_on_to_python() {
    for is_passed_on in [true, false] {
        let hub = Hub::serve(&esm2());
        hub.meddle(
            move |_, reply| {
                if reply.status == 404 && !is_passed_on { Reply::page(404) } else { reply }
            },
        );
        hub.validate().assert().success();
        let mark = hub.repository().join(".no_exist").join(COMMIT).join(ADAPTER_CONFIG);
        assert_eq!(mark.exists(), is_passed_on);
        let offline = hub.validate().arg("--json").env("HF_HUB_OFFLINE", "1").assert();
        assert_eq!(json(&offline.success())["warnings"], json!([]));
    }
}

#[test]
fn a_mirror_that_forbids_what_it_lacks_serves_a_model() {
    let hub = Hub::serve(&esm2());
    hub.add("facebook/esm2_t6_8M_UR50D", &esm2());
    hub.meddle(|_, reply| if reply.status == 404 { Reply::page(403) } else { reply });
    assert_embeds_as(&hub, "lab/tiny", "esm2");
    let run = hub.infer().args(["validate", "esm2_t6_8M_UR50D", "--no-canary", "--json"]).assert();
    assert_eq!(json(&run.success())["warnings"], json!([]));
}

#[test]
fn an_edit_in_the_cache_is_set_aside_before_it_is_replaced() {
    let hub = Hub::serve(&esm2());
    hub.validate().assert().success();
    let edited = esm2().with_config(json!({"note": "mine"})).read("config.json");
    fs::write(hub.cached("config.json"), &edited).unwrap();
    let message = stderr(&hub.validate().assert().success());
    let (_, copy) = message.trim_end().split_once("It is kept as ").unwrap();
    assert_eq!(fs::read(copy).unwrap(), edited);
}

#[test]
fn added_tokens_are_fetched_and_checked() {
    let model = esm2();
    let hub = Hub::serve(model.write("added_tokens.json", r#"{"J": 33}"#));
    assert_prints(hub.validate().assert(), 1, &["added_tokens.json", "\"J\""]);
}

#[test]
fn an_old_esm_c_in_the_cache_is_named_as_the_cause_and_the_remedy_works() {
    const ID: &str = "biohub/ESMC-300M";
    let hub = Hub::serve(&esm2());
    hub.add(ID, &Model::copy("esmc"));
    let repository = hub.home.path().join("hub/models--biohub--ESMC-300M");
    let (old, reference) = ("a".repeat(40), repository.join("refs/main"));
    let snapshot = repository.join("snapshots").join(&old);
    fs::create_dir_all(&snapshot).unwrap();
    fs::create_dir_all(reference.parent().unwrap()).unwrap();
    fs::write(&reference, &old).unwrap();
    fs::write(snapshot.join(WEIGHTS), "never read").unwrap();
    let config = json!({"model_type": "esmc", "d_model": 960, "n_layers": 30, "n_heads": 15});
    fs::write(snapshot.join("config.json"), config.to_string()).unwrap();
    let run = hub.infer().args(["validate", ID]).assert();
    assert_prints(
        run,
        1,
        &["older commit", "hf download biohub/ESMC-300M", reference.to_str().unwrap()],
    );
    fs::remove_file(reference).unwrap();
    assert_embeds_as(&hub, ID, "esmc");
}
