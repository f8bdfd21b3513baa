//! The local socket by hand, for frames that no real client or node would send.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
};

use serde_json::{Value, json};

use super::{Home, PATIENCE};

pub(crate) struct Socket(UnixStream);

impl Socket {
    pub(crate) fn new(stream: UnixStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    pub(crate) fn connect(home: &Home) -> Self {
        Self::new(UnixStream::connect(home.path.join("node.sock")).unwrap())
    }

    /// Connects, says hello in this protocol version, and takes the welcome.
    pub(crate) fn greet(home: &Home, version: u32) -> Self {
        let mut socket = Self::connect(home);
        assert!(socket.call(&json!({ "version": version }))["release"].is_string());
        socket
    }

    pub(crate) fn write_bytes(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    pub(crate) fn write_frame(&mut self, body: &[u8]) {
        self.write_bytes(&[&(body.len() as u32).to_be_bytes(), body].concat());
    }

    pub(crate) fn write(&mut self, frame: &Value) {
        self.write_frame(frame.to_string().as_bytes());
    }

    #[track_caller]
    pub(crate) fn read(&mut self) -> Value {
        let mut length = [0; 4];
        self.0.read_exact(&mut length).unwrap();
        let mut body = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut body).unwrap();
        serde_json::from_slice(&body).unwrap()
    }

    #[track_caller]
    pub(crate) fn call(&mut self, frame: &Value) -> Value {
        self.write(frame);
        self.read()
    }
}
