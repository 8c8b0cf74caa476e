//! A stand-in for Hugging Face on this machine, which answers as the real one does until a test
//! makes it misbehave.

use std::{
    collections::HashMap,
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
};

use assert_cmd::Command;
use sha1::Sha1;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::weights::Model;

pub(crate) const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) method: String,
    pub(crate) file: String,
    /// Whether it went to the store of large files, which is another server.
    pub(crate) to_store: bool,
    /// With names in lower case.
    pub(crate) headers: HashMap<String, String>,
}

impl Request {
    /// Whether the answer would hold the bytes of `file`.
    pub(crate) fn fetches(&self, file: &str) -> bool {
        self.method == "GET" && self.file == file && self.to_store == is_large(file)
    }
}

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: Vec<(&'static str, String)>,
    pub(crate) body: Vec<u8>,
    pub(crate) ending: Ending,
}

/// The numbers are of the body's bytes that are sent first.
pub(crate) enum Ending {
    Whole,
    /// With no `Content-Length`.
    Unannounced,
    Drop(usize),
    Stall(usize),
    /// Not even the headers come.
    Silence,
}

impl Reply {
    pub(crate) fn page(status: u16) -> Self {
        let body = b"<html>Something went wrong</html>".into();
        Self { status, headers: Vec::new(), body, ending: Ending::Whole }
    }

    pub(crate) fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.retain(|(other, _)| *other != name);
        self.headers.push((name, value.to_string()));
        self
    }

    pub(crate) fn ending(self, ending: Ending) -> Self {
        Self { ending, ..self }
    }
}

/// From a request and the right reply to the reply that is sent.
type Meddler = Arc<dyn Fn(&Request, Reply) -> Reply + Send + Sync>;

struct Server {
    models: PathBuf,
    store: String,
    meddler: Mutex<Meddler>,
    requests: Mutex<Vec<Request>>,
}

/// The server, and an empty cache.
pub(crate) struct Hub {
    pub(crate) address: String,
    pub(crate) home: TempDir,
    server: Arc<Server>,
}

impl Hub {
    /// Serves a model as `lab/tiny`.
    pub(crate) fn serve(model: &Model) -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let address = |index: usize| format!("http://{}", listeners[index].local_addr().unwrap());
        let home = tempfile::tempdir().unwrap();
        let server = Arc::new(Server {
            models: home.path().join("served"),
            store: address(1),
            meddler: Mutex::new(Arc::new(|_, reply| reply)),
            requests: Mutex::default(),
        });
        let hub = Self { address: address(0), home, server };
        for (listener, is_store) in listeners.into_iter().zip([false, true]) {
            let server = hub.server.clone();
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let server = server.clone();
                    thread::spawn(move || server.answer(stream, is_store));
                }
            });
        }
        hub.add("lab/tiny", model);
        hub
    }

    pub(crate) fn add(&self, id: &str, model: &Model) {
        let folder = self.server.models.join(id);
        fs::create_dir_all(&folder).unwrap();
        for file in fs::read_dir(model.folder()).unwrap().flatten() {
            fs::copy(file.path(), folder.join(file.file_name())).unwrap();
        }
    }

    pub(crate) fn meddle(
        &self,
        meddler: impl Fn(&Request, Reply) -> Reply + Send + Sync + 'static,
    ) {
        *self.server.meddler.lock().unwrap() = Arc::new(meddler);
    }

    pub(crate) fn behave(&self) {
        self.meddle(|_, reply| reply);
    }

    /// Spoils the first `times` downloads of `file`.
    pub(crate) fn spoil(
        &self,
        file: &'static str,
        times: usize,
        spoil: impl Fn(Reply) -> Reply + Send + Sync + 'static,
    ) {
        let left = Mutex::new(0..times);
        self.meddle(move |request, reply| {
            let is_due = request.fetches(file) && left.lock().unwrap().next().is_some();
            if is_due { spoil(reply) } else { reply }
        });
    }

    /// The binary, with no variables but those that lead to this server and cache.
    pub(crate) fn process(&self) -> std::process::Command {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_infer"));
        command.env_clear().env("HF_ENDPOINT", &self.address).env("HF_HOME", self.home.path());
        command
    }

    pub(crate) fn infer(&self) -> Command {
        Command::from_std(self.process())
    }

    pub(crate) fn validate(&self) -> Command {
        let mut command = self.infer();
        command.args(["validate", "lab/tiny", "--no-canary"]);
        command
    }

    /// The cache's folder for `lab/tiny`.
    pub(crate) fn repository(&self) -> PathBuf {
        self.home.path().join("hub/models--lab--tiny")
    }

    pub(crate) fn cached(&self, file: &str) -> PathBuf {
        self.repository().join("snapshots").join(COMMIT).join(file)
    }

    pub(crate) fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.server.requests.lock().unwrap())
    }

    /// The files that were fetched since the last look.
    pub(crate) fn take_downloads(&self) -> Vec<String> {
        let requests = self.take_requests().into_iter();
        requests.filter(|request| request.fetches(&request.file)).map(|it| it.file).collect()
    }

    /// The `Range` of each download of `file` since the last look.
    pub(crate) fn take_ranges(&self, file: &str) -> Vec<String> {
        let downloads = self.take_requests().into_iter().filter(|request| request.fetches(file));
        downloads.map(|it| it.headers.get("range").cloned().unwrap_or("all".into())).collect()
    }
}

fn is_large(file: &str) -> bool {
    file.ends_with(".safetensors") || file.ends_with(".bin")
}

fn etag(file: &str, bytes: &[u8]) -> String {
    if is_large(file) {
        return hex::encode(Sha256::digest(bytes));
    }
    hex::encode(Sha1::digest([format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat()))
}

impl Server {
    fn answer(&self, mut stream: TcpStream, to_store: bool) {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some((first, headers)) = head.split_first() else {
            return;
        };
        let headers = headers.iter().filter_map(|line| line.split_once(": "));
        let headers = headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect();
        let words: Vec<_> = first.split(' ').collect();
        let file = words[1].rsplit('/').next().unwrap().into();
        let request = Request { method: words[0].into(), file, to_store, headers };
        self.requests.lock().unwrap().push(request.clone());
        let meddler = self.meddler.lock().unwrap().clone();
        let Reply { status, headers, body, ending } =
            meddler(&request, self.reply(&request, words[1]));

        let mut head = format!("HTTP/1.1 {status} Status\r\nConnection: close\r\n");
        for (name, value) in headers {
            head += &format!("{name}: {value}\r\n");
        }
        if !matches!(ending, Ending::Unannounced) {
            head += &format!("Content-Length: {}\r\n", body.len());
        }
        let sent = match ending {
            _ if request.method == "HEAD" => 0,
            Ending::Drop(count) | Ending::Stall(count) => count.min(body.len()),
            _ => body.len(),
        };
        if !matches!(ending, Ending::Silence) {
            let _ = stream.write_all(&[head.as_bytes(), b"\r\n", &body[..sent]].concat());
        }
        if matches!(ending, Ending::Stall(_) | Ending::Silence) {
            // Until the client hangs up.
            let _ = stream.read(&mut [0]);
        }
    }

    fn reply(&self, request: &Request, path: &str) -> Reply {
        let Some((id, rest)) = path[1..].split_once("/resolve/") else {
            return Reply::page(404);
        };
        // Hugging Face does not tell a stranger whether a repository exists.
        let folder = self.models.join(id);
        if !folder.exists() {
            return Reply::page(401);
        }
        let revision = Path::new(rest).parent().unwrap().to_str().unwrap();
        let is_known = ["main", "refs%2Fpr%2F1", COMMIT].contains(&revision);
        let Some(body) = fs::read(folder.join(&request.file)).ok().filter(|_| is_known) else {
            let code = if is_known { "EntryNotFound" } else { "RevisionNotFound" };
            return Reply::page(404).with("X-Error-Code", code).with("X-Repo-Commit", COMMIT);
        };
        let (etag, size) = (format!("\"{}\"", etag(&request.file, &body)), body.len());
        if is_large(&request.file) && !request.to_store {
            let redirect = Reply::page(302).with("Location", format!("{}{path}", self.store));
            let redirect = redirect.with("X-Linked-ETag", etag).with("X-Linked-Size", size);
            return redirect.with("X-Repo-Commit", COMMIT);
        }
        let mut reply = Reply { body, ..Reply::page(200) };
        if let Some(range) = request.headers.get("range") {
            let start: usize = range["bytes=".len()..range.len() - 1].parse().unwrap();
            reply.status = 206;
            reply.body.drain(..start);
            reply = reply.with("Content-Range", format!("bytes {start}-{}/{size}", size - 1));
        }
        if request.to_store {
            // The store has a hash of its own.
            return reply.with("ETag", format!("\"{}\"", "5".repeat(64)));
        }
        reply.with("ETag", etag).with("X-Repo-Commit", COMMIT)
    }
}
