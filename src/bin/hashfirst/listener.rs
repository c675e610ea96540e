//! The socket that `serve` listens on.

use std::{io, net::SocketAddr, path::PathBuf};

use hashfirst::Limits;
use tokio::net::{TcpListener, TcpSocket, lookup_host};

use crate::{
    address::{Address, Connection, connection, tcp_connection},
    system::LocalListener,
};

pub enum Listener {
    Unix(LocalListener, PathBuf),
    Tcp(TcpListener),
}

impl Listener {
    pub async fn bind(address: &Address, allow_remote: bool) -> io::Result<Self> {
        let bound = match address {
            Address::Unix(path) => LocalListener::bind(path).await.map(|listener| Self::Unix(listener, path.clone())),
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
            Self::Unix(listener, _) => Ok(connection(listener.accept().await?, limits)),
            Self::Tcp(listener) => tcp_connection(listener.accept().await?.0, limits),
        }
    }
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
    // On Windows it would let another program take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    // A session with channels may be idle for any time, so nothing else would notice a client that has vanished.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    // A fleet of runners tends to connect all at once.
    socket.listen(1024)
}
