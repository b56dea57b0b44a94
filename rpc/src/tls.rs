//! TLS from PEM files. Each new connection reads them again, so a renewal needs no restart.

use std::{fs::File, io::Read, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
};

use rustls_native_certs::load_native_certs;

use crate::problems::Problems;

const MAX_FILE_BYTES: u64 = 4 << 20;
const NOT_RELOADED: &str = "the certificates were not reloaded";

/// One end's files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsFiles {
    /// Its own, followed by any intermediate ones.
    pub certificate: Option<PathBuf>,
    /// That of its certificate.
    pub key: Option<PathBuf>,
    /// The CAs that it accepts the other end's certificate from.
    pub authorities: Option<PathBuf>,
}

#[derive(PartialEq)]
struct Pem {
    path: PathBuf,
    text: Vec<u8>,
}

impl Pem {
    fn read(path: &PathBuf) -> Result<Self> {
        let mut text = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut text))
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path: path.clone(), text })
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let found = CertificateDer::pem_slice_iter(&self.text).collect::<Result<Vec<_>, _>>();
        let found = found.ok().filter(|found| !found.is_empty());
        found.with_context(|| format!("{} holds no certificate in PEM form", self.path.display()))
    }

    fn key(&self) -> Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_slice(&self.text)
            .map_err(|_| anyhow!("{} holds no unencrypted key in PEM form", self.path.display()))
    }

    fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        let (added, _) = roots.add_parsable_certificates(self.certificates()?);
        ensure!(added > 0, "{} holds no usable CA certificate", self.path.display());
        Ok(roots)
    }
}

#[derive(PartialEq)]
struct Contents {
    certificate_and_key: Option<(Pem, Pem)>,
    authorities: Option<Pem>,
}

impl TlsFiles {
    fn read(&self) -> Result<Contents> {
        let certificate_and_key = match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => Some((Pem::read(certificate)?, Pem::read(key)?)),
            (None, None) => None,
            _ => bail!("a TLS certificate and its key must be given together"),
        };
        let authorities = self.authorities.as_ref().map(Pem::read).transpose()?;
        Ok(Contents { certificate_and_key, authorities })
    }
}

/// A rustls configuration that follows its files.
pub(crate) struct Renewing<Config> {
    files: TlsFiles,
    build: fn(&Contents) -> Result<Config>,
    last_good: Mutex<(Contents, Arc<Config>)>,
}

impl<Config> Renewing<Config> {
    /// `None` if no file is named.
    fn open(files: &TlsFiles, build: fn(&Contents) -> Result<Config>) -> Result<Option<Arc<Self>>> {
        if *files == TlsFiles::default() {
            return Ok(None);
        }
        let contents = files.read()?;
        let config = Arc::new(build(&contents)?);
        let last_good = Mutex::new((contents, config));
        Ok(Some(Arc::new(Self { files: files.clone(), build, last_good })))
    }

    /// Files that do not fit together, as in the middle of a renewal, change nothing.
    pub(crate) fn current(&self, problems: &Problems) -> Arc<Config> {
        let mut last_good = self.last_good.lock();
        let renewed = self.files.read().and_then(|contents| {
            if contents != last_good.0 {
                last_good.1 = Arc::new((self.build)(&contents)?);
                last_good.0 = contents;
            }
            Ok(())
        });
        match renewed {
            Ok(()) => problems.withdraw(NOT_RELOADED),
            Err(error) => problems.report(format!("{NOT_RELOADED}: {error:#}")),
        }
        last_good.1.clone()
    }
}

/// The cryptography of every connection.
#[allow(deprecated, reason = "the other provider takes minutes to compile")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn misfit(error: rustls::Error, certificate: &Pem, key: &Pem) -> anyhow::Error {
    let (certificate, key) = (certificate.path.display(), key.path.display());
    let cause = if matches!(error, rustls::Error::InvalidCertificate(_)) {
        format!("{certificate} is no valid certificate of X.509 version 3")
    } else {
        format!("{certificate} cannot be used with {key}")
    };
    anyhow::Error::new(error).context(cause)
}

pub(crate) fn server(files: &TlsFiles) -> Result<Option<Arc<Renewing<ServerConfig>>>> {
    Renewing::open(files, |contents| {
        let (certificate, key) = (contents.certificate_and_key.as_ref())
            .context("--tls-client-ca needs --tls-cert and --tls-key")?;
        let verifier = match &contents.authorities {
            Some(pem) => {
                WebPkiClientVerifier::builder_with_provider(pem.roots()?.into(), provider())
                    .build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = (ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier))
        .with_single_cert(certificate.certificates()?, key.key()?)
        .map_err(|error| misfit(error, certificate, key))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        // A resumed session would let in a certificate that has expired since.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(config)
    })
}

pub(crate) fn client(files: &TlsFiles) -> Result<Option<Arc<Renewing<ClientConfig>>>> {
    Renewing::open(files, |contents| {
        let mut roots = RootCertStore::empty();
        match &contents.authorities {
            Some(pem) => roots = pem.roots()?,
            None => _ = roots.add_parsable_certificates(load_native_certs().certs),
        }
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let mut config = match &contents.certificate_and_key {
            Some((certificate, key)) => builder
                .with_client_auth_cert(certificate.certificates()?, key.key()?)
                .map_err(|error| misfit(error, certificate, key))?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(config)
    })
}
