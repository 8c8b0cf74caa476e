//! Downloads over a bad network, into a bad cache, and by many processes at once.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant, SystemTime},
};

use crate::{
    mock_hub::{COMMIT, Ending, Hub, Reply},
    support::{assert_says, fixture, json},
    weights::{Model, WEIGHTS, assert_prints},
};

const FILES: [&str; 3] = ["config.json", "vocab.txt", WEIGHTS];

fn hub() -> Hub {
    Hub::serve(&Model::copy("esm2"))
}

fn original(file: &str) -> Vec<u8> {
    fs::read(fixture("models/esm2").join(file)).unwrap()
}

fn blobs(hub: &Hub) -> Vec<PathBuf> {
    let entries = fs::read_dir(hub.repository().join("blobs")).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

/// Every file is there and right, and nothing is left over.
#[track_caller]
fn assert_cache_is_right(hub: &Hub) {
    for file in FILES {
        assert!(fs::read(hub.cached(file)).unwrap() == original(file), "{file}");
    }
    assert!(blobs(hub).iter().all(|blob| blob.extension().is_none()), "{:?}", blobs(hub));
    let claims = fs::read_dir(hub.home.path().join("hub/.locks/models--lab--tiny")).unwrap();
    assert_eq!(claims.count(), 0);
}

fn flipped(mut reply: Reply) -> Reply {
    let middle = reply.body.len() / 2;
    reply.body[middle] ^= 1;
    reply
}

/// Runs the cases side by side, since they mostly wait.
fn each<T: Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| test(case));
        }
    });
}

#[test]
fn one_error_page_or_changed_byte_costs_only_another_attempt() {
    let faults: [fn(Reply) -> Reply; 6] = [
        |_| Reply::page(403),
        |_| Reply::page(503),
        |_| Reply::page(200),
        |_| Reply::page(200).ending(Ending::Unannounced),
        |reply| Reply { body: reply.body.repeat(2), ..reply }.ending(Ending::Unannounced),
        flipped,
    ];
    each(faults, |fault| {
        for file in FILES {
            let hub = hub();
            hub.spoil(file, 1, fault);
            assert_says(hub.validate().assert(), 0, &[file, "trying again"]);
            assert_eq!(hub.take_ranges(file), ["all", "all"]);
            assert_cache_is_right(&hub);
        }
    });
}

#[test]
fn a_fault_that_lasts_is_the_networks_and_leaves_nothing_wrong_in_the_cache() {
    type Case = (&'static str, fn(Reply) -> Reply, &'static str);
    let cases: [Case; 5] = [
        ("config.json", |_| Reply::page(403), "403"),
        ("vocab.txt", |_| Reply::page(503), "503"),
        ("vocab.txt", flipped, "does not have the hash"),
        (WEIGHTS, |_| Reply::page(200), "sent 33 bytes"),
        (WEIGHTS, flipped, "does not have the hash"),
    ];
    each(cases, |(file, fault, cause)| {
        let hub = hub();
        hub.spoil(file, usize::MAX, fault);
        assert_says(hub.validate().assert(), 3, &[&format!("cannot download {file}"), cause]);
        assert!(hub.cached(file).symlink_metadata().is_err());
        for blob in blobs(&hub) {
            let bytes = fs::read(&blob).unwrap();
            assert!(bytes.is_empty() || FILES.map(original).contains(&bytes), "{blob:?}");
        }
        hub.behave();
        hub.validate().assert().success();
        assert_cache_is_right(&hub);
    });
}

#[test]
fn an_entry_that_is_already_wrong_is_fetched_again_by_validate_and_by_a_job() {
    let hub = hub();
    let hash = json(&hub.validate().arg("--json").assert().success())["sha256"].clone();
    let damages: [fn(Vec<u8>) -> Vec<u8>; 2] =
        [|_| Reply::page(503).body, |body| flipped(Reply { body, ..Reply::page(200) }).body];
    for (file, damage) in FILES.into_iter().flat_map(|file| damages.map(|damage| (file, damage))) {
        let spoil = || fs::write(hub.cached(file), damage(original(file))).unwrap();
        spoil();
        let offline = hub.validate().env("HF_HUB_OFFLINE", "1").assert();
        assert_prints(offline, 1, &[file, "is damaged", "HF_HUB_OFFLINE"]);
        hub.take_requests();
        assert_eq!(json(&hub.validate().arg("--json").assert().success())["sha256"], hash);
        assert_eq!(hub.take_downloads(), [file]);

        spoil();
        let folder = tempfile::tempdir().unwrap();
        let mut job = hub.infer();
        job.args(["--model", "lab/tiny", "--device", "cpu", "--sha256", hash.as_str().unwrap()]);
        job.arg("--input").arg(fixture("sequences.fasta"));
        job.arg("--output").arg(folder.path().join("o.zspy"));
        assert_says(job.assert(), 0, &[file, "damaged in the cache"]);
        assert_cache_is_right(&hub);
    }
}

#[test]
fn a_changed_byte_in_weights_too_large_to_hash_twice_is_found_by_the_scan() {
    let model = Model::copy("esm2")
        .with_added("classifier.weight", crate::weights::Tensor::filled(&[4_200_000], 1.0));
    let hub = Hub::serve(&model);
    hub.validate().assert().success();
    let (mut job, right) = (hub.infer(), model.read(WEIGHTS));
    job.args(["--model", "lab/tiny", "--device", "cpu", "--input"]).arg(fixture("sequences.fasta"));
    job.arg("--output").arg(model.path("o.zspy"));
    // In a value, and in the header.
    for place in [right.len() - 4, 20] {
        for command in [&mut hub.validate(), &mut job] {
            let mut wrong = right.clone();
            wrong[place] ^= 1;
            fs::write(hub.cached(WEIGHTS), wrong).unwrap();
            assert_says(command.assert(), 0, &["damaged in the cache"]);
            assert!(fs::read(hub.cached(WEIGHTS)).unwrap() == right);
        }
    }
}

#[test]
fn a_dropped_connection_is_resumed_however_often_it_drops() {
    let hub = hub();
    hub.spoil(WEIGHTS, 12, |reply| reply.ending(Ending::Drop(1000)));
    assert_says(hub.validate().assert(), 0, &["resuming model.safetensors"]);
    let resumed = (1..=12).map(|count| format!("bytes={count}000-"));
    assert_eq!(hub.take_ranges(WEIGHTS)[1..], resumed.collect::<Vec<_>>());
    assert_cache_is_right(&hub);
}

#[test]
fn a_server_that_cannot_resume_or_resumes_wrongly_sends_the_file_again() {
    let answers: [fn(Reply) -> Reply; 3] =
        [|_| Reply { body: original(WEIGHTS), ..Reply::page(200) }, |_| Reply::page(416), flipped];
    each(answers, |answer| {
        let hub = hub();
        let is_first = std::sync::Mutex::new(true);
        hub.meddle(move |request, reply| match reply.status {
            206 => answer(reply),
            _ if request.fetches(WEIGHTS) && std::mem::take(&mut *is_first.lock().unwrap()) => {
                reply.ending(Ending::Drop(5000))
            }
            _ => reply,
        });
        hub.validate().assert().success();
        assert_cache_is_right(&hub);
    });
}

fn start(hub: &Hub, preload: Option<&Path>) -> Child {
    let mut command = hub.process();
    command.args(["validate", "lab/tiny", "--no-canary"]);
    command.envs(preload.map(|library| ("LD_PRELOAD", library)));
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

#[track_caller]
fn assert_succeeds(process: Child) {
    let output = process.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn wait_for_unfinished(hub: &Hub, size: u64) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !blobs(hub).iter().any(|blob| blob.metadata().is_ok_and(|file| file.len() == size)) {
        assert!(Instant::now() < deadline);
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn the_download_of_a_killed_process_is_taken_up_by_one_of_the_next() {
    let hub = hub();
    hub.spoil(WEIGHTS, 1, |reply| reply.ending(Ending::Stall(5000)));
    let mut first = start(&hub, None);
    wait_for_unfinished(&hub, 5000);
    first.kill().unwrap();
    first.wait().unwrap();
    [(); 4].map(|()| start(&hub, None)).into_iter().for_each(assert_succeeds);
    assert_eq!(hub.take_ranges(WEIGHTS), ["all", "bytes=5000-"]);
    assert_cache_is_right(&hub);
}

#[test]
fn silence_times_out_and_the_next_run_resumes() {
    each([false, true], |in_the_body| {
        let hub = hub();
        hub.meddle(move |request, reply| match reply.status {
            _ if !in_the_body => reply.ending(Ending::Silence),
            200 if request.fetches(WEIGHTS) => reply.ending(Ending::Stall(5000)),
            206 => reply.ending(Ending::Stall(0)),
            _ => reply,
        });
        let run = hub.validate().env("HF_HUB_DOWNLOAD_TIMEOUT", "1").assert();
        assert_says(run, 3, &["silent for 1 s", "HF_HUB_DOWNLOAD_TIMEOUT"]);
        hub.behave();
        hub.take_requests();
        hub.validate().assert().success();
        assert_eq!(hub.take_ranges(WEIGHTS), [if in_the_body { "bytes=5000-" } else { "all" }]);
        assert_cache_is_right(&hub);
    });
}

#[test]
fn a_rate_limit_is_waited_out_for_as_long_as_the_server_says() {
    const WINDOW: Duration = Duration::from_secs(3);
    let ways: [fn(SystemTime) -> Reply; 3] = [
        |_| Reply::page(429).with("Retry-After", 3),
        |_| Reply::page(429).with("RateLimit", "\"resolvers\";r=0;t=3"),
        |end| Reply::page(429).with("Retry-After", httpdate::fmt_http_date(end + WINDOW / 3)),
    ];
    each(ways.into_iter().flat_map(|way| [(way, "HEAD"), (way, "GET")]), |(limit, method)| {
        let hub = hub();
        let end = std::sync::OnceLock::new();
        hub.meddle(move |request, reply| {
            if request.method != method {
                return reply;
            }
            let is_first = end.get().is_none();
            let end = *end.get_or_init(|| SystemTime::now() + WINDOW);
            // Whoever comes back early is told to wait longer than we ever do.
            match SystemTime::now() < end {
                _ if is_first => limit(end),
                true => Reply::page(429).with("Retry-After", 86_400),
                false => reply,
            }
        });
        assert_says(hub.validate().assert(), 0, &["rate limit"]);
    });
    let hub = hub();
    hub.meddle(|_, _| Reply::page(429).with("Retry-After", 86_400));
    assert_says(hub.validate().assert(), 3, &["86400 s", "Try again later"]);
}

fn assert_eight_fetch_each_file_once(preload: Option<&Path>) -> Hub {
    let hub = hub();
    // So that the others come while the first is at work.
    hub.spoil(WEIGHTS, usize::MAX, |reply| {
        thread::sleep(Duration::from_secs(1));
        reply
    });
    [(); 8].map(|()| start(&hub, preload)).into_iter().for_each(assert_succeeds);
    assert_eq!(hub.take_downloads(), FILES);
    assert_cache_is_right(&hub);
    hub
}

#[test]
fn eight_processes_on_a_cold_cache_fetch_each_file_once() {
    assert_eight_fetch_each_file_once(None);
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_system_without_locks_or_links_holds_plain_files_that_are_mended_too() {
    let folder = tempfile::tempdir().unwrap();
    let (source, library) = (folder.path().join("refuse.c"), folder.path().join("refuse.so"));
    let refusals = ["flock", "lockf", "symlink", "symlinkat", "link", "linkat"]
        .map(|call| format!("int {call}(void) {{ errno = ENOSYS; return -1; }}\n"));
    fs::write(&source, format!("#include <errno.h>\n{}", refusals.concat())).unwrap();
    let compiler =
        Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status();
    assert!(compiler.unwrap().success());

    let hub = assert_eight_fetch_each_file_once(Some(&library));
    assert!(!hub.cached(WEIGHTS).is_symlink() && blobs(&hub).is_empty());
    assert_succeeds(start(&hub, Some(&library)));
    assert_eq!(hub.take_requests().len(), 0);
    for file in FILES {
        fs::write(hub.cached(file), Reply::page(503).body).unwrap();
        assert_succeeds(start(&hub, Some(&library)));
        assert_cache_is_right(&hub);
    }
}

#[test]
fn a_cache_that_cannot_be_written_is_named() {
    let hub = hub();
    fs::write(hub.home.path().join("hub"), "a file").unwrap();
    assert_says(hub.validate().assert(), 3, &["cannot write", "HF_HOME"]);
}

#[test]
fn a_snapshot_that_cannot_be_written_ends_the_download_and_leaves_no_link() {
    let hub = hub();
    fs::create_dir_all(hub.repository().join("snapshots")).unwrap();
    fs::write(hub.repository().join("snapshots").join(COMMIT), "a file").unwrap();
    let run =
        hub.validate().args(["--revision", COMMIT]).timeout(Duration::from_secs(120)).assert();
    assert_says(run, 3, &["cannot write", "config.json"]);
    assert_eq!(hub.take_downloads(), ["config.json"]);
    assert!(blobs(&hub).iter().all(|blob| blob.extension().is_none()));
}
