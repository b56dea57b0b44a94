//! A certificate authority in a directory.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    directory: PathBuf,
    /// Its own certificate's file.
    pub path: String,
}

/// The files of a certificate and its key.
pub(crate) struct Identity {
    pub certificate: String,
    pub key: String,
}

fn save(directory: &Path, name: &str, pem: &str) -> String {
    fs::write(directory.join(name), pem).unwrap();
    directory.join(name).display().to_string()
}

impl Authority {
    pub(crate) fn new(directory: &Path, name: &str) -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, name);
        let issuer =
            CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        let path = save(directory, &format!("{name}.pem"), &issuer.pem());
        Self { issuer, directory: directory.to_owned(), path }
    }

    /// It is valid for `hosts`, up to the start of the year `expiry`.
    pub(crate) fn issue(&self, name: &str, hosts: &[&str], expiry: i32) -> Identity {
        let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        let (mut parameters, key) =
            (CertificateParams::new(hosts).unwrap(), KeyPair::generate().unwrap());
        parameters.not_after = rcgen::date_time_ymd(expiry, 1, 1);
        let certificate = parameters.signed_by(&key, &self.issuer).unwrap();
        Identity {
            certificate: save(&self.directory, &format!("{name}.pem"), &certificate.pem()),
            key: save(&self.directory, &format!("{name}.key"), &key.serialize_pem()),
        }
    }
}

impl Identity {
    pub(crate) fn server_flags(&self, clients: &Authority) -> String {
        format!(
            "--tls-cert={} --tls-key={} --tls-client-ca={}",
            self.certificate, self.key, clients.path
        )
    }

    pub(crate) fn client_flags(&self, servers: &Authority) -> String {
        format!("--tls-cert={} --tls-key={} --tls-ca={}", self.certificate, self.key, servers.path)
    }
}
