//! A server that answers as a test tells it, or passes the call on to moto.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::moto::{form, post};

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub fields: BTreeMap<String, String>,
    moto: String,
}

/// The status and the body, or else the connection is dropped.
pub type Answer = Option<(u16, String)>;
type Rule = Box<dyn FnMut(&Call) -> Answer + Send>;

impl Call {
    pub fn action(&self) -> &str {
        &self.fields["Action"]
    }

    pub fn with(&self, field: &str, value: &str) -> Self {
        let mut call = self.clone();
        call.fields.insert(field.into(), value.into());
        call
    }

    pub fn pass_on(&self) -> Answer {
        let fields: Vec<_> = self.fields.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        Some(post(&self.moto, form(&fields)))
    }
}

pub fn error(status: u16, code: &str) -> Answer {
    let error = format!("<Error><Code>{code}</Code><Message>As scripted.</Message></Error>");
    Some((status, format!("<Response><Errors>{error}</Errors><RequestID>1</RequestID></Response>")))
}

pub fn empty_listing() -> Answer {
    Some((200, "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>".into()))
}

#[derive(Clone)]
pub struct Script {
    pub url: String,
    rule: Arc<Mutex<Rule>>,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Script {
    pub fn before(moto: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let script = Self { url, rule: Arc::new(Mutex::new(Box::new(Call::pass_on))), calls: Arc::default() };
        let (server, moto) = (script.clone(), moto.to_owned());
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(server.serve(client, &moto))));
        script
    }

    pub fn follow(&self, rule: impl FnMut(&Call) -> Answer + Send + 'static) {
        *self.rule.lock().unwrap() = Box::new(rule);
    }

    /// Those that have been dealt with. With no action, all of them.
    pub fn calls(&self, action: &str) -> Vec<Call> {
        self.calls.lock().unwrap().iter().filter(|call| action.is_empty() || call.action() == action).cloned().collect()
    }

    fn serve(&self, mut client: TcpStream, moto: &str) -> std::io::Result<()> {
        let mut reader = BufReader::new(&client);
        let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.ok_or(std::io::ErrorKind::UnexpectedEof)?];
        reader.read_exact(&mut body)?;
        let query = reqwest::Url::parse(&format!("http://form?{}", String::from_utf8_lossy(&body))).unwrap();
        let call = Call { fields: query.query_pairs().into_owned().collect(), moto: moto.to_owned() };
        let answer = (self.rule.lock().unwrap())(&call);
        self.calls.lock().unwrap().push(call);
        let Some((status, body)) = answer else { return Ok(()) };
        write!(client, "HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len())
    }
}
