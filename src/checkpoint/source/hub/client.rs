//! Requests to `ENDPOINT/ID/resolve/REVISION/FILE`, and what their answers mean.

use std::{
    cell::RefCell,
    env, fs,
    net::IpAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::{
    Agent, Body, Proxy,
    http::{HeaderMap, Method, Request, Response, StatusCode, Uri},
    tls::{Certificate, RootCerts, TlsConfig},
};

use super::retry::Setback;
use crate::{
    Error, Result,
    checkpoint::source::{cache, snapshot::is_on},
    progress::Progress,
};

/// How long a server may be silent, unless `HF_HUB_DOWNLOAD_TIMEOUT` says otherwise.
const PATIENCE: Duration = Duration::from_secs(60);
/// The same for a question that a job can do without.
const BRIEF_PATIENCE: Duration = Duration::from_secs(5);
const MOST_REDIRECTS: usize = 10;
/// What is escaped in one part of an address.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) type Attempt<T> = std::result::Result<T, Setback>;

/// What the server says of a file.
pub(super) struct Remote {
    /// Its address at `commit`.
    pub(super) url: String,
    pub(super) commit: String,
    /// Fit to be a file's name.
    pub(super) etag: String,
    pub(super) size: Option<u64>,
}

pub(super) enum Answer {
    Present(Remote),
    /// Only Hugging Face's own word is sure. A bare 404 may be a proxy's.
    Absent {
        is_sure: bool,
    },
    /// A bare 403, as from a proxy, or from a mirror that says so of what it lacks.
    Forbidden(Error),
}

pub(super) struct Client<'a> {
    agent: Agent,
    endpoint: String,
    token: RefCell<Option<String>>,
    patience: Duration,
    progress: &'a dyn Progress,
}

impl<'a> Client<'a> {
    pub(super) fn from_environment(progress: &'a dyn Progress) -> Result<Self> {
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let Some((scheme @ ("http" | "https"), _)) = endpoint.split_once("://") else {
            return Err(Error::usage(format!(
                "HF_ENDPOINT is {endpoint:?}, and must begin with https:// or http://"
            )));
        };
        let roots = rustls_native_certs::load_native_certs().certs;
        let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
        #[expect(deprecated, reason = "it lacks post-quantum keys, but needs only a C compiler")]
        let cryptography = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::from(roots))
            .unversioned_rustls_crypto_provider(cryptography)
            .build();
        let agent = Agent::config_builder()
            .tls_config(tls)
            .proxy(proxy(scheme, &endpoint)?)
            .user_agent(concat!("esm-infer/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0)
            .build()
            .new_agent();
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse().ok());
        let seconds = seconds.filter(|&seconds: &f64| seconds > 0.0);
        Ok(Self {
            agent,
            endpoint: endpoint.trim_end_matches('/').into(),
            token: RefCell::new(token()),
            patience: seconds.map_or(PATIENCE, |seconds| Duration::from_secs_f64(seconds.min(1e9))),
            progress,
        })
    }

    pub(super) fn look_up(&self, id: &str, revision: &str, name: &str) -> Attempt<Answer> {
        self.look_up_within(self.patience, id, revision, name)
    }

    pub(super) fn look_up_briefly(&self, id: &str, revision: &str, name: &str) -> Attempt<Answer> {
        self.look_up_within(self.patience.min(BRIEF_PATIENCE), id, revision, name)
    }

    /// Asks for a file from byte `start`. The answer may also be the whole file.
    pub(super) fn get(&self, remote: &Remote, start: u64) -> Attempt<Response<Body>> {
        let (response, _) = self.follow(Method::GET, &remote.url, start, self.patience)?;
        match response.status().as_u16() {
            200 | 206 | 416 => Ok(response),
            // The file is known to exist, so even a refusal is a passing fault.
            _ => Err(setback_of(&response)),
        }
    }

    /// What a failure in the middle of an answer means.
    pub(super) fn interruption(&self, error: std::io::Error) -> Setback {
        setback_from(error.into(), self.patience)
    }

    /// A page that may be a stray one counts only if it comes twice.
    fn look_up_within(
        &self,
        patience: Duration,
        id: &str,
        revision: &str,
        name: &str,
    ) -> Attempt<Answer> {
        match self.head(patience, id, revision, name)? {
            Answer::Absent { is_sure: false } | Answer::Forbidden(_) => {
                self.head(patience, id, revision, name)
            }
            answer => Ok(answer),
        }
    }

    fn head(&self, patience: Duration, id: &str, revision: &str, name: &str) -> Attempt<Answer> {
        let url = self.url(id, revision, name);
        let (mut response, mut headers) = self.follow(Method::HEAD, &url, 0, patience)?;
        // A public model needs no token, and a bad one is refused all the same.
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(token) = self.token.take()
        {
            let anonymous = self.follow(Method::HEAD, &url, 0, patience);
            match anonymous {
                Ok(answer) if !matches!(answer.0.status().as_u16(), 401 | 403) => {
                    (response, headers) = answer;
                    self.progress.warn(&format!("{BAD_TOKEN}. Going on without it. {NEW_TOKEN}"));
                }
                refused => {
                    self.token.replace(Some(token));
                    refused?;
                }
            }
        }
        let code = text(response.headers(), "x-error-code");
        match response.status().as_u16() {
            200..=399 => {}
            404 => return Ok(Answer::Absent { is_sure: code == Some("EntryNotFound") }),
            403 if code.is_none() => return Ok(Answer::Forbidden(self.refusal(id, &response))),
            401 | 403 => return Err(Setback::Final(self.refusal(id, &response))),
            _ => return Err(setback_of(&response)),
        }
        let commit = text(&headers, "x-repo-commit").filter(|commit| cache::is_commit(commit));
        let etag = text(&headers, "x-linked-etag").or(text(response.headers(), "etag"));
        let (Some(commit), Some(etag)) = (commit, etag) else {
            return Err(Setback::Failure(format!(
                "the answer from {} has no commit or no ETag, so it may be a proxy's own page",
                without_password(&self.endpoint)
            )));
        };
        let own_size = text(response.headers(), "content-length");
        let size =
            text(&headers, "x-linked-size").or(own_size.filter(|_| response.status().is_success()));
        let commit = commit.to_ascii_lowercase();
        Ok(Answer::Present(Remote {
            url: self.url(id, &commit, name),
            commit,
            etag: file_name(etag),
            size: size.and_then(|size| size.parse().ok()),
        }))
    }

    fn url(&self, id: &str, revision: &str, name: &str) -> String {
        let revision = utf8_percent_encode(revision, RESERVED);
        let name = utf8_percent_encode(name, RESERVED);
        format!("{}/{id}/resolve/{revision}/{name}", self.endpoint)
    }

    /// The last answer, and the headers of all. A large file is described by the redirect to its
    /// store, whose own ETag is another hash, so a HEAD stops there.
    fn follow(
        &self,
        method: Method,
        url: &str,
        start: u64,
        patience: Duration,
    ) -> Attempt<(Response<Body>, HeaderMap)> {
        let mut url = url.to_owned();
        let mut headers = HeaderMap::new();
        for _ in 0..MOST_REDIRECTS {
            let response = self.send(&method, &url, start, patience);
            let response = response.map_err(|error| setback_from(error, patience))?;
            headers.extend(response.headers().clone());
            let location = text(response.headers(), "location");
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                return Ok((response, headers));
            };
            url = join(&url, location);
            let is_described = headers.contains_key("x-linked-etag")
                && (headers.contains_key("x-linked-size") || !self.is_ours(&url));
            if method == Method::HEAD && is_described {
                return Ok((response, headers));
            }
        }
        Err(Setback::Failure("the server redirects without end".into()))
    }

    fn send(
        &self,
        method: &Method,
        url: &str,
        start: u64,
        patience: Duration,
    ) -> std::result::Result<Response<Body>, ureq::Error> {
        let mut request = Request::builder().method(method).uri(url);
        if let Some(token) = self.token.borrow().as_ref().filter(|_| self.is_ours(url)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        let request = self
            .agent
            .configure_request(request.body(())?)
            .timeout_resolve(Some(patience))
            .timeout_connect(Some(patience))
            .timeout_per_write(Some(patience))
            .timeout_per_read(Some(patience))
            .build();
        self.agent.run(request)
    }

    /// The token goes to the endpoint alone.
    fn is_ours(&self, url: &str) -> bool {
        origin(url) == origin(&self.endpoint)
    }

    fn refusal(&self, id: &str, response: &Response<Body>) -> Error {
        let status = response.status();
        let has_token = self.token.borrow().is_some();
        let remedy = if has_token && status == StatusCode::UNAUTHORIZED {
            format!("{BAD_TOKEN}. {NEW_TOKEN}")
        } else if text(response.headers(), "x-error-code") == Some("GatedRepo") {
            "The model is gated: accept its terms on its page, and set HF_TOKEN".into()
        } else if status == StatusCode::FORBIDDEN {
            "A proxy may forbid it; a private or gated model needs an HF_TOKEN with access".into()
        } else {
            // Hugging Face does not tell a stranger whether a repository exists.
            "Check its spelling; a private or gated model needs HF_TOKEN".into()
        };
        Error::data(format!("{id} is no folder, and Hugging Face refuses it ({status}). {remedy}"))
    }
}

const BAD_TOKEN: &str = "Hugging Face does not accept your token, which may have expired";
const NEW_TOKEN: &str = "Set a new HF_TOKEN, or run `hf auth login`";

fn variable(name: &str) -> Option<String> {
    let value = env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn token() -> Option<String> {
    if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let paths = [cache::path_variable("HF_TOKEN_PATH"), Some(cache::home().join("token"))];
    let stored = paths.into_iter().flatten().filter_map(|path| fs::read_to_string(path).ok());
    let tokens = variable("HF_TOKEN").into_iter().chain(stored);
    tokens.map(|token| token.trim().to_owned()).find(|token| !token.is_empty())
}

/// The proxy as curl and Python choose it. ureq's own choice ignores the scheme, and takes a domain
/// in `NO_PROXY` without its subdomains, and no range of addresses.
fn proxy(scheme: &str, endpoint: &str) -> Result<Option<Proxy>> {
    let either_case = |name: &str| variable(name).or(variable(&name.to_ascii_uppercase()));
    let Some(address) = either_case(&format!("{scheme}_proxy")).or(either_case("all_proxy")) else {
        return Ok(None);
    };
    let wrong = |error| {
        Error::usage(format!("cannot use the proxy {}: {error}", without_password(&address)))
    };
    let named = Proxy::new(&address).map_err(wrong)?;
    let mut proxy = Proxy::builder(named.protocol()).host(named.host()).port(named.port());
    if let Some(username) = named.username() {
        proxy = proxy.username(username).password(named.password().unwrap_or_default());
    }
    let endpoint: Option<Uri> = endpoint.parse().ok();
    let own_host = endpoint.as_ref().and_then(Uri::host).unwrap_or_default();
    for host in either_case("no_proxy").unwrap_or_default().split(',') {
        let host = host.trim().trim_start_matches('.');
        if is_in_range(own_host, host).unwrap_or(false) {
            proxy = proxy.no_proxy(own_host);
        } else if !host.is_empty() {
            proxy = proxy.no_proxy(host).no_proxy(&format!(".{host}"));
        }
    }
    proxy.build().map(Some).map_err(wrong)
}

/// `None` unless `host` is an address and `range` one of its kind, such as `10.0.0.0/8`.
fn is_in_range(host: &str, range: &str) -> Option<bool> {
    let (network, length) = range.split_once('/')?;
    let host = host.trim_matches(['[', ']']);
    let equal_bits = match (host.parse().ok()?, network.parse().ok()?) {
        (IpAddr::V4(host), IpAddr::V4(network)) => {
            (host.to_bits() ^ network.to_bits()).leading_zeros()
        }
        (IpAddr::V6(host), IpAddr::V6(network)) => {
            (host.to_bits() ^ network.to_bits()).leading_zeros()
        }
        _ => return None,
    };
    Some(equal_bits >= length.parse().ok()?)
}

fn without_password(address: &str) -> &str {
    address.rsplit('@').next().unwrap_or(address)
}

pub(super) fn text<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name)?.to_str().ok()
}

/// An ETag as the name of a blob. One that could lead out of the folder is replaced by its hash.
fn file_name(etag: &str) -> String {
    let bare = etag.trim_start_matches("W/").trim_matches('"');
    let is_plain = bare.bytes().all(|letter| letter.is_ascii_alphanumeric() || letter == b'-');
    if is_plain && (1..=128).contains(&bare.len()) {
        return bare.into();
    }
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(etag.as_bytes()))
}

/// The scheme, host and port of an address.
fn origin(url: &str) -> &str {
    let host = url.find("://").map_or(0, |colon| colon + 3);
    url[host..].find(['/', '?']).map_or(url, |end| &url[..host + end])
}

/// Where a redirect from `url` leads.
fn join(url: &str, location: &str) -> String {
    if location.starts_with("https://") || location.starts_with("http://") {
        location.into()
    } else if location.starts_with("//") {
        format!("{}:{location}", url.split(':').next().unwrap_or_default())
    } else if location.starts_with('/') {
        format!("{}{location}", origin(url))
    } else {
        let path = url.split('?').next().unwrap_or(url);
        format!("{}/{location}", path.rsplit_once('/').map_or(path, |(folder, _)| folder))
    }
}

fn setback_of(response: &Response<Body>) -> Setback {
    let wait = asked_wait(response.headers());
    match response.status() {
        StatusCode::TOO_MANY_REQUESTS => Setback::Busy(wait),
        StatusCode::SERVICE_UNAVAILABLE if response.headers().contains_key("retry-after") => {
            Setback::Busy(wait)
        }
        status => Setback::Failure(format!("the server answered {status}")),
    }
}

/// From `Retry-After`, in seconds or as a date, or from `RateLimit: "resolvers";r=0;t=55`.
fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    let seconds = |text: &str| text.trim().parse().ok().map(Duration::from_secs);
    let until = |date: &str| {
        let left = httpdate::parse_http_date(date).ok()?.duration_since(SystemTime::now());
        Some(left.unwrap_or_default())
    };
    if let Some(after) = text(headers, "retry-after") {
        return seconds(after).or(until(after));
    }
    let mut fields = text(headers, "ratelimit")?.split([';', ',']);
    fields.find_map(|field| seconds(field.trim().strip_prefix("t=")?))
}

fn setback_from(error: ureq::Error, patience: Duration) -> Setback {
    let tls = match &error {
        ureq::Error::Rustls(tls) => Some(tls),
        ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
        _ => None,
    };
    if let Some(untrusted @ rustls::Error::InvalidCertificate(_)) = tls {
        return Setback::Final(Error::environment(format!(
            "cannot download from Hugging Face: {untrusted}. If a proxy signs with its own \
             authority, name its certificate in SSL_CERT_FILE"
        )));
    }
    match error {
        ureq::Error::Timeout(_) => Setback::Silence(patience),
        ureq::Error::Http(error) => Setback::Final(Error::usage(format!(
            "cannot make a request: {error}. Check HF_ENDPOINT and HF_TOKEN"
        ))),
        ureq::Error::ConnectProxyFailed(cause) => Setback::Failure(format!(
            "the proxy refused a tunnel ({cause}); many allow one only to port 443, so put a \
             mirror on another port in NO_PROXY"
        )),
        ureq::Error::Io(error) => Setback::Failure(format!("the connection failed ({error})")),
        error => Setback::Failure(format!("the connection failed ({error})")),
    }
}
