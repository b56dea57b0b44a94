//! A debuginfod server on loopback that behaves as a test tells it to.

use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use parking_lot::Mutex;

pub(crate) struct Server {
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<Vec<String>>>>,
}

impl Server {
    pub(crate) fn start(mut answer: impl FnMut(&mut TcpStream) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let seen = requests.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                seen.lock().push(head);
                answer(&mut stream);
            }
        });
        Self { url, requests }
    }

    pub(crate) fn answering(status: u16, body: Vec<u8>) -> Self {
        Self::start(move |stream| respond(stream, status, &body))
    }

    /// The first line of each request so far.
    pub(crate) fn requests(&self) -> Vec<String> {
        self.heads().into_iter().filter_map(|head| head.into_iter().next()).collect()
    }

    /// The lines of each, with its headers.
    pub(crate) fn heads(&self) -> Vec<Vec<String>> {
        self.requests.lock().clone()
    }
}

pub(crate) fn respond(stream: &mut TcpStream, status: u16, body: &[u8]) {
    let head = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n\r\n", body.len());
    let _ = stream.write_all(&[head.as_bytes(), body].concat());
}
