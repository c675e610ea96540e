//! The socket that `serve` listens on.

use std::{
    fs, io,
    net::SocketAddr,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use hashfirst::Limits;
use rustix::{fs::Mode, process::umask};
use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixStream, lookup_host};

use crate::address::{Address, Connection, tcp_connection, unix_connection};

pub enum Listener {
    Unix(UnixListener, PathBuf),
    Tcp(TcpListener),
}

impl Listener {
    pub async fn bind(address: &Address, allow_remote: bool) -> io::Result<Self> {
        let bound = match address {
            Address::Unix(path) => bind_unix(path).await.map(|listener| Self::Unix(listener, path.clone())),
            Address::Tcp(address) => bind_tcp(address, allow_remote).await.map(Self::Tcp),
        };
        bound.map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}")))
    }

    /// With the real port, if 0 was asked for.
    pub fn address(&self) -> io::Result<Address> {
        Ok(match self {
            Self::Unix(_, path) => Address::Unix(path.clone()),
            Self::Tcp(listener) => Address::Tcp(listener.local_addr()?.to_string()),
        })
    }

    pub async fn accept(&self, limits: &Limits) -> io::Result<Connection> {
        match self {
            Self::Unix(listener, _) => Ok(unix_connection(listener.accept().await?.0, limits)),
            Self::Tcp(listener) => tcp_connection(listener.accept().await?.0, limits),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let _ = fs::remove_file(path);
        }
    }
}

async fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket());
    // A killed server leaves its socket behind, with nobody listening.
    if is_socket && UnixStream::connect(path).await.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    // Changing the mode afterwards would leave a moment in which anyone could connect.
    let usual = umask(Mode::from_raw_mode(0o177));
    let listener = UnixListener::bind(path);
    umask(usual);
    listener
}

async fn bind_tcp(address: &str, allow_remote: bool) -> io::Result<TcpListener> {
    let mut addresses: Vec<SocketAddr> = lookup_host(address).await?.collect();
    if !allow_remote && addresses.iter().any(|address| !address.ip().to_canonical().is_loopback()) {
        return Err(io::Error::other(
            "it is not a loopback address, and there is no authentication or encryption; pass --allow-remote to do it anyway",
        ));
    }
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let address = *addresses.first().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    // A fleet of runners tends to connect all at once.
    socket.listen(1024)
}
