//! The address of a daemon.

use std::{fmt, net::Ipv6Addr, str::FromStr};

use tonic::transport::Uri;

const DEFAULT_PORT: u16 = 7979;

/// `unix:PATH`, `HOST:PORT` or `HOST`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Socket(String),
    Network { host: String, port: u16 },
}

impl Target {
    pub fn local() -> Self {
        Self::Socket(crate::LOCAL_SOCKET.to_owned())
    }
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected unix:PATH, HOST:PORT or HOST";
        let text = text.trim();
        if text.contains(',') {
            return Err("expected one address, without a comma");
        }
        let socket = text.strip_prefix("unix://").or(text.strip_prefix("unix:"));
        if let Some(path) = socket.or(text.starts_with(['/', '.']).then_some(text)) {
            return if path.is_empty() { Err(EXPECTED) } else { Ok(Self::Socket(path.to_owned())) };
        }
        if text.parse::<Ipv6Addr>().is_ok() {
            return Ok(Self::Network { host: format!("[{text}]"), port: DEFAULT_PORT });
        }
        let uri: Uri = text.parse().map_err(|_| EXPECTED)?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or(EXPECTED)?;
        let port = match text.strip_prefix(host).ok_or(EXPECTED)? {
            "" => DEFAULT_PORT,
            rest => rest.strip_prefix(':').and_then(|port| port.parse().ok()).ok_or(EXPECTED)?,
        };
        Ok(Self::Network { host: host.to_lowercase(), port })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(path) => write!(f, "unix:{path}"),
            Self::Network { host, port } => write!(f, "{host}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings() {
        for (text, expected) in [
            ("unix:/run/a b.sock", "unix:/run/a b.sock"),
            ("unix:///run/a.sock", "unix:/run/a.sock"),
            ("./a.sock", "unix:./a.sock"),
            ("web-1", "web-1:7979"),
            ("Web-1:80", "web-1:80"),
            ("::1", "[::1]:7979"),
            ("[::1]:80", "[::1]:80"),
        ] {
            assert_eq!(text.parse::<Target>().unwrap().to_string(), expected);
        }
        for text in [
            "",
            "unix:",
            ":80",
            "web:",
            "web:http",
            "web:70000",
            "http://web",
            "a@web",
            "a b",
            "a,b",
        ] {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }
}
