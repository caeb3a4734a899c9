//! A folder in an S3-compatible bucket. It blocks, and looks for credentials in one file and nowhere else.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusty_s3::{Credentials, S3Action, UrlStyle};
use tidepool_platform::{Doing, secret};
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const REQUEST_DEADLINE: Duration = Duration::from_secs(120);
const SIGNED_FOR: Duration = Duration::from_secs(900);
const PAUSES: [Duration; 3] = [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(3)];
const LARGEST_ERROR: u64 = 16 << 10;
const LARGEST_LISTING: u64 = 4 << 20;
/// Of 1000 files each, which is more than the largest backup has.
const MOST_LISTINGS: usize = 4000;

pub struct Bucket {
    bucket: rusty_s3::Bucket,
    /// Ends with a slash.
    prefix: String,
    credentials: PathBuf,
    agent: Agent,
}

impl Bucket {
    pub fn new(url: &str, region: &str, credentials: &Path, folder: &str) -> io::Result<Self> {
        let bad = || io::Error::other(format!("backups.s3_url: {url} is not like https://s3.example/bucket/prefix"));
        let segments: Vec<_> = url.split('/').filter(|segment| !segment.is_empty()).chain([folder]).collect();
        let [scheme, host, name, prefix @ ..] = &segments[..] else { return Err(bad()) };
        let endpoint = format!("{scheme}//{host}").parse().map_err(|_| bad())?;
        let bucket = rusty_s3::Bucket::new(endpoint, UrlStyle::Path, (*name).to_owned(), region.to_owned());
        read_credentials(credentials)?;
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(tidepool_platform::trust::provider());
        // A signed URL is a secret, and goes to the endpoint alone.
        let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let config = config.timeout_connect(Some(CONNECT_DEADLINE)).timeout_global(Some(REQUEST_DEADLINE));
        Ok(Self {
            bucket: bucket.map_err(|_| bad())?,
            prefix: prefix.join("/") + "/",
            credentials: credentials.to_owned(),
            agent: config.tls_config(tls.build()).build().new_agent(),
        })
    }

    pub fn put(&self, key: &str, content: &[u8]) -> io::Result<()> {
        let key = self.prefix.clone() + key;
        let put = |it: &Credentials| {
            self.agent.put(self.bucket.put_object(Some(it), &key).sign(SIGNED_FOR).as_str()).send(content)
        };
        self.ask(LARGEST_ERROR, put).and_then(Reply::success).map(drop).doing("write to the bucket")
    }

    pub fn get(&self, key: &str, most: u64) -> io::Result<Option<Vec<u8>>> {
        let key = self.prefix.clone() + key;
        let get =
            |it: &Credentials| self.agent.get(self.bucket.get_object(Some(it), &key).sign(SIGNED_FOR).as_str()).call();
        let content = |reply: Reply| if reply.lacks_key() { Ok(None) } else { reply.success().map(Some) };
        self.ask(most, get).and_then(content).doing("read from the bucket")
    }

    pub fn clear(&self, folder: &str) -> io::Result<()> {
        let (prefix, mut last) = (format!("{}{folder}/", self.prefix), Vec::new());
        for _ in 0..MOST_LISTINGS {
            let keys = self.list(&prefix).doing("list the bucket")?;
            if keys.is_empty() {
                return Ok(());
            } else if keys == last {
                break;
            }
            keys.iter().try_for_each(|key| self.delete(key)).doing("delete from the bucket")?;
            last = keys;
        }
        Err(io::Error::other("the bucket still lists files that were deleted"))
    }

    /// The first page.
    fn list(&self, prefix: &str) -> io::Result<Vec<String>> {
        let list = |it: &Credentials| {
            let mut action = self.bucket.get_object(Some(it), "");
            action.query_mut().insert("list-type", "2");
            action.query_mut().insert("prefix", prefix);
            self.agent.get(action.sign(SIGNED_FOR).as_str()).call()
        };
        let listing = self.ask(LARGEST_LISTING, list)?.success()?;
        // Our keys have nothing that XML escapes.
        Ok(texts(&listing, "Key").into_iter().filter(|key| key.starts_with(prefix)).collect())
    }

    fn delete(&self, key: &str) -> io::Result<()> {
        let delete = |it: &Credentials| {
            self.agent.delete(self.bucket.delete_object(Some(it), key).sign(SIGNED_FOR).as_str()).call()
        };
        let reply = self.ask(LARGEST_ERROR, delete)?;
        if reply.lacks_key() { Ok(()) } else { reply.success().map(drop) }
    }

    /// Tries again after what may pass: no answer, half of one, or a server that is busy or failing.
    fn ask(&self, most: u64, send: impl Fn(&Credentials) -> Result<Response<Body>, ureq::Error>) -> io::Result<Reply> {
        let mut pauses = PAUSES.into_iter();
        loop {
            let response = send(&read_credentials(&self.credentials)?).map_err(|error| match error {
                // It quotes the signed URL.
                ureq::Error::BadUri(_) => io::Error::other("backups.s3_url is not a valid URL"),
                other => other.into_io(),
            });
            let outcome = response.and_then(|response| {
                let most = if response.status().is_success() { most } else { LARGEST_ERROR };
                let mut reply = Reply { status: response.status().as_u16(), body: Vec::new() };
                response.into_body().into_reader().take(most).read_to_end(&mut reply.body).map(|_| reply)
            });
            match (&outcome, pauses.next()) {
                (Err(_) | Ok(Reply { status: 408 | 429 | 500.., .. }), Some(pause)) => std::thread::sleep(pause),
                _ => return outcome,
            }
        }
    }
}

struct Reply {
    status: u16,
    body: Vec<u8>,
}

impl Reply {
    fn lacks_key(&self) -> bool {
        self.status == 404 && texts(&self.body, "Code") == ["NoSuchKey"]
    }

    /// Of an error, only the code is passed on, since the rest can quote the access key.
    fn success(self) -> io::Result<Vec<u8>> {
        if (200..300).contains(&self.status) {
            return Ok(self.body);
        }
        let code: String = texts(&self.body, "Code").concat().chars().take(64).collect();
        Err(io::Error::other(format!("it answered {} {code}", self.status).trim_end()))
    }
}

/// The text of each element of this name.
fn texts(xml: &[u8], name: &str) -> Vec<String> {
    let text = |rest: &str| Some(rest.split_once('<')?.0.to_owned());
    String::from_utf8_lossy(xml).split(&format!("<{name}>")).skip(1).filter_map(text).collect()
}

fn read_credentials(path: &Path) -> io::Result<Credentials> {
    match secret::read(path)?.split_whitespace().collect::<Vec<_>>()[..] {
        [key, secret] => Ok(Credentials::new(key, secret)),
        [key, secret, token] => Ok(Credentials::new_with_token(key, secret, token)),
        _ => Err(io::Error::other(format!(
            "{} must hold an access key's id, its secret and any session token, one a line",
            path.display()
        ))),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::thread::JoinHandle;

    use super::*;

    /// A bucket that gives these answers in turn, and the lines that it was asked with.
    fn answering(dir: &Path, answers: Vec<String>) -> (Bucket, JoinHandle<Vec<String>>) {
        let (listener, credentials) = (TcpListener::bind("127.0.0.1:0").unwrap(), dir.join("s3"));
        std::fs::write(&credentials, "KEYID\nhush\n").unwrap();
        let url = format!("http://{}/tank/a/b/", listener.local_addr().unwrap());
        let serve = move |answer: String| {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let mut head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            stream.write_all(answer.as_bytes()).unwrap();
            head.remove(0)
        };
        let server = std::thread::spawn(move || answers.into_iter().map(serve).collect());
        (Bucket::new(&url, "eu-west-1", &credentials, "fleet").unwrap(), server)
    }

    fn answer(status: u16, body: &str) -> String {
        format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    }

    #[test]
    fn a_busy_server_and_half_an_answer_are_asked_again() {
        let dir = tempfile::tempdir().unwrap();
        let half = answer(200, "high tide").replace(" tide", "");
        let (bucket, server) = answering(dir.path(), vec![answer(503, ""), half, answer(200, "high tide")]);
        assert_eq!(bucket.get("file", 100).unwrap().unwrap(), b"high tide");
        for line in server.join().unwrap() {
            assert!(line.starts_with("GET /tank/a/b/fleet/file?") && line.contains("KEYID") && !line.contains("hush"));
        }
    }

    #[test]
    fn only_a_missing_key_counts_as_missing() {
        let dir = tempfile::tempdir().unwrap();
        let refusal = |status, code| answer(status, &format!("<Error><Code>{code}</Code><Id>KEYID</Id></Error>"));
        let answers = vec![refusal(404, "NoSuchKey"), refusal(404, "NoSuchBucket"), refusal(403, "AccessDenied")];
        let (bucket, _server) = answering(dir.path(), answers);
        assert_eq!(bucket.get("file", 1).unwrap(), None);
        for expected in ["404 NoSuchBucket", "403 AccessDenied"] {
            let error = bucket.get("file", 1).unwrap_err().to_string();
            assert_eq!(error, format!("cannot read from the bucket: it answered {expected}"));
        }
    }

    #[test]
    fn clearing_deletes_nothing_outside_its_folder() {
        let dir = tempfile::tempdir().unwrap();
        let listing = answer(200, "<Key>a/b/fleet/bk_1/part</Key><Key>a/b/fleet/bk_12/part</Key>");
        let (bucket, server) = answering(dir.path(), vec![listing, answer(204, ""), answer(200, "<KeyCount>0<")]);
        bucket.clear("bk_1").unwrap();
        let asked = server.join().unwrap();
        let routes: Vec<_> = asked.iter().map(|line| line.split_once('?').unwrap().0).collect();
        assert_eq!(routes, ["GET /tank/", "DELETE /tank/a/b/fleet/bk_1/part", "GET /tank/"]);
    }

    #[test]
    fn a_file_without_credentials_is_refused_unquoted() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("s3");
        std::fs::write(&path, "hush\n").unwrap();
        let error = read_credentials(&path).unwrap_err().to_string();
        assert!(error.contains("one a line") && !error.contains("hush"), "{error}");

        std::fs::write(&path, "\u{feff}id\r\n\r\nhush \r\n").unwrap();
        let read = read_credentials(&path).unwrap();
        assert_eq!((read.key(), read.secret(), read.token()), ("id", "hush", None));
    }
}
