//! The S3 server that `.ci/with-s3` starts, behind a proxy that can lag and fail.
#![allow(dead_code, reason = "each suite uses its own part")]

use std::{
    io::{BufRead, BufReader, Read, Write, copy},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

/// Sees a request line, and may answer it with a status in the server's place.
type Rule = Box<dyn FnMut(&str) -> Option<u16> + Send>;

pub struct S3 {
    port: u16,
    pub location: String,
    rule: Arc<Mutex<Rule>>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl S3 {
    /// A prefix that no other test uses.
    pub fn new() -> Self {
        let server: u16 = std::env::var("HASHFIRST_TEST_S3_PORT").expect("run this under .ci/with-s3").parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let location = format!("s3://hashfirst/tests/{}-{port}", std::process::id());
        let s3 = Self { port, location, rule: Arc::new(Mutex::new(Box::new(|_| None))), requests: Arc::default() };
        let (rule, requests) = (s3.rule.clone(), s3.requests.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (rule, requests) = (rule.clone(), requests.clone());
                thread::spawn(move || {
                    relay(client, server, |line| {
                        requests.lock().unwrap().push(line.to_owned());
                        rule.lock().unwrap()(line)
                    })
                });
            }
        });
        s3
    }

    /// A loopback endpoint and static keys, so that the client looks nowhere else.
    pub fn settings(&self) -> [(&'static str, String); 4] {
        [
            ("AWS_ENDPOINT_URL_S3", format!("http://127.0.0.1:{}", self.port)),
            ("AWS_ACCESS_KEY_ID", "test".into()),
            ("AWS_SECRET_ACCESS_KEY", "test-secret".into()),
            ("AWS_REGION", "us-east-1".into()),
        ]
    }

    pub fn intercept(&self, rule: impl FnMut(&str) -> Option<u16> + Send + 'static) {
        *self.rule.lock().unwrap() = Box::new(rule);
    }

    /// From now on, the reads with these numbers find nothing.
    pub fn hide_reads(&self, hidden: &'static [usize]) {
        let mut reads = 0..;
        self.intercept(move |line| {
            (["HEAD", "GET "].contains(&&line[..4]) && hidden.contains(&reads.next()?)).then_some(404)
        });
    }

    pub fn count(&self, method: &str, part: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|line| line.starts_with(method) && line.contains(part)).count()
    }
}

fn relay(mut client: TcpStream, port: u16, rule: impl Fn(&str) -> Option<u16>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    server.set_nodelay(true).and(client.set_nodelay(true))?;
    let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || copy(&mut answers, &mut back).and(back.shutdown(Shutdown::Both)));
    let mut requests = BufReader::new(client.try_clone()?);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if requests.read_line(&mut head)? == 0 {
                return server.shutdown(Shutdown::Both);
            }
        }
        let length = head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        requests.read_exact(&mut body)?;
        match rule(head.lines().next().unwrap()) {
            Some(status) => {
                client.write_all(format!("HTTP/1.1 {status} No\r\ncontent-length: 0\r\n\r\n").as_bytes())?
            }
            None => server.write_all(&[head.as_bytes(), &body].concat())?,
        }
    }
}
