//! Hugging Face ids, against a stand-in for the Hub on this machine.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    sync::{Arc, Mutex},
    thread,
};

use assert_cmd::Command;
use tempfile::TempDir;

use crate::{
    support::{assert_says, infer, json},
    weights::{INDEX, Model, SHARDS, WEIGHTS, assert_prints},
};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Clone, Copy, PartialEq)]
enum Mood {
    Helpful,
    Silent,
    Forbidding,
    /// Announces the weights, and then sends an error page.
    Failing,
}

/// Serves a model's folder as `lab/tiny`, and has an empty cache.
struct Hub {
    address: String,
    home: TempDir,
    mood: Arc<Mutex<Mood>>,
    /// The method and the file of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Hub {
    fn serve(model: Model) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Self {
            address: format!("http://{}", listener.local_addr().unwrap()),
            home: tempfile::tempdir().unwrap(),
            mood: Arc::new(Mutex::new(Mood::Helpful)),
            requests: Arc::default(),
        };
        // The thread never ends, so it must not be the one to remove the files.
        let folder = hub.home.path().join("served");
        fs::rename(model.folder(), &folder).unwrap();
        let (mood, requests) = (hub.mood.clone(), hub.requests.clone());
        thread::spawn(move || {
            let mut unanswered = Vec::new();
            for stream in listener.incoming().flatten() {
                let mood = *mood.lock().unwrap();
                match mood {
                    Mood::Silent => unanswered.push(stream),
                    mood => answer(stream, &folder, mood, &requests),
                }
            }
        });
        hub
    }

    fn validate(&self) -> Command {
        let mut command = infer();
        command.env_clear().env("HF_ENDPOINT", &self.address).env("HF_HOME", self.home.path());
        command.args(["validate", "lab/tiny", "--no-canary"]);
        command
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    /// The files that were fetched since the last look.
    fn take_downloads(&self) -> Vec<String> {
        let requests = self.take_requests().into_iter();
        requests.filter_map(|request| Some(request.strip_prefix("GET ")?.to_owned())).collect()
    }

    fn turn(&self, mood: Mood) {
        *self.mood.lock().unwrap() = mood;
    }
}

fn answer(mut stream: TcpStream, folder: &Path, mood: Mood, requests: &Mutex<Vec<String>>) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let Some((method, rest)) = head.first().and_then(|line| line.split_once(" /lab/tiny/resolve/"))
    else {
        return;
    };
    let (revision, name) = rest.trim_end_matches(" HTTP/1.1").split_once('/').unwrap();
    requests.lock().unwrap().push(format!("{method} {name}"));
    let file = fs::read(folder.join(name)).ok().filter(|_| ["main", COMMIT].contains(&revision));
    let (status, body) = match (mood, file) {
        (Mood::Forbidding, _) => ("401 Unauthorized", Vec::new()),
        (Mood::Failing, _) if (method, name) == ("GET", WEIGHTS) => {
            ("403 Forbidden", b"<html>".into())
        }
        (_, Some(bytes)) => ("200 OK", bytes),
        (_, None) => ("404 Not Found", Vec::new()),
    };
    let commit =
        if status == "200 OK" { format!("X-Repo-Commit: {COMMIT}\r\n") } else { String::new() };
    let head = format!(
        "HTTP/1.1 {status}\r\nETag: \"{}\"\r\n{commit}Content-Length: {}\r\n\
         Connection: close\r\n\r\n",
        name.replace(['.', '_'], "-"),
        body.len()
    );
    let _ =
        stream.write_all(&[head.as_bytes(), if method == "GET" { &body } else { &[] }].concat());
}

#[test]
fn a_model_is_downloaded_once_in_one_form_and_then_needs_no_network() {
    let model = Model::copy("esm2");
    model.write("pytorch_model.bin", "not wanted");
    let hash = model.verdict(0)["sha256"].clone();
    let hub = Hub::serve(model);
    let verdict = json(&hub.validate().arg("--json").assert().success());
    assert_eq!((&verdict["sha256"], verdict["revision"].as_str()), (&hash, Some(COMMIT)));
    assert_eq!(hub.take_downloads(), ["config.json", "vocab.txt", WEIGHTS]);
    assert!(
        hub.home.path().join("hub/models--lab--tiny/snapshots").join(COMMIT).join(WEIGHTS).exists()
    );

    hub.validate().assert().success();
    hub.validate().args(["--revision", COMMIT]).env("HF_HUB_OFFLINE", "1").assert().success();
    assert_eq!(hub.take_requests(), [""; 0]);
}

#[test]
fn a_pytorch_file_is_downloaded_where_there_is_nothing_else() {
    let hub = Hub::serve(Model::pytorch().without("vocab.txt"));
    hub.validate().assert().success();
    assert_eq!(hub.take_downloads(), ["config.json", "pytorch_model.bin"]);
}

#[test]
fn a_shard_that_is_missing_from_the_cache_is_fetched_alone() {
    let hub = Hub::serve(Model::copy("esm2").sharded());
    hub.validate().assert().success();
    assert_eq!(hub.take_downloads(), ["config.json", "vocab.txt", INDEX, SHARDS[0], SHARDS[1]]);
    fs::remove_file(
        hub.home.path().join("hub/models--lab--tiny/blobs").join(SHARDS[1].replace('.', "-")),
    )
    .unwrap();
    hub.validate().assert().success();
    assert_eq!(hub.take_downloads(), [SHARDS[1]]);
}

#[test]
fn the_weights_of_an_unsupported_model_are_not_downloaded() {
    let hub = Hub::serve(Model::copy("esm2").with_config(serde_json::json!({"model_type": "t5"})));
    assert_prints(hub.validate().assert(), 1, &["T5"]);
    assert_eq!(hub.take_downloads(), ["config.json"]);
}

#[test]
fn offline_mode_sends_no_request() {
    let hub = Hub::serve(Model::copy("esm2"));
    let run = hub.validate().env("HF_HUB_OFFLINE", "True").assert();
    assert_prints(run, 1, &["HF_HUB_OFFLINE forbids", "infer prepare"]);
    assert_eq!(hub.take_requests(), [""; 0]);
    hub.validate().env("HF_HUB_OFFLINE", "0").assert().success();
}

#[test]
fn a_wrong_name_is_the_users_fault_and_a_failing_server_is_not() {
    let hub = Hub::serve(Model::copy("esm2"));
    assert_prints(
        hub.validate().args(["--revision", "v9"]).assert(),
        1,
        &["revision v9", "spelling"],
    );
    hub.turn(Mood::Forbidding);
    assert_prints(hub.validate().assert(), 1, &["401", "HF_TOKEN"]);
    hub.turn(Mood::Silent);
    assert_says(
        hub.validate().env("HF_HUB_DOWNLOAD_TIMEOUT", "1").assert(),
        3,
        &["silent for 1 s"],
    );
    hub.turn(Mood::Failing);
    assert_says(hub.validate().assert(), 3, &[WEIGHTS, "403"]);
    // The error page has not stayed in the cache.
    hub.turn(Mood::Helpful);
    hub.validate().assert().success();
}
