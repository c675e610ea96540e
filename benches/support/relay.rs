//! A loopback relay that counts bytes, and can hold them to the rate and delay of a slow link.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

pub struct Relay {
    pub address: String,
    carried: JoinHandle<u64>,
}

impl Relay {
    /// For one connection. With a rate in Mbit/s, the round trip takes 50 ms.
    pub fn to(server: &str, rate: Option<f64>) -> Self {
        let (listener, far) = (TcpListener::bind("127.0.0.1:0").unwrap(), TcpStream::connect(server).unwrap());
        let address = listener.local_addr().unwrap().to_string();
        let carried = thread::spawn(move || {
            let near = listener.accept().unwrap().0;
            near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
            thread::scope(|scope| {
                [(&near, &far), (&far, &near)]
                    .map(|(from, to)| scope.spawn(move || carry(from, to, rate)))
                    .map(|half| half.join().unwrap())
                    .iter()
                    .sum()
            })
        });
        Self { address, carried }
    }

    /// The bytes of both directions, once the connection has ended.
    pub fn carried(self) -> u64 {
        self.carried.join().unwrap()
    }
}

fn carry(mut from: &TcpStream, mut to: &TcpStream, rate: Option<f64>) -> u64 {
    let (queue, queued) = mpsc::sync_channel::<(Instant, Vec<u8>)>(256);
    thread::scope(|scope| {
        scope.spawn(move || {
            for (arrival, bytes) in queued {
                thread::sleep(arrival.saturating_duration_since(Instant::now()));
                let _ = to.write_all(&bytes);
            }
            let _ = to.shutdown(Shutdown::Write);
        });
        let (mut buffer, mut free_at, mut total) = ([0; 16 << 10], Instant::now(), 0);
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            free_at = free_at.max(Instant::now())
                + Duration::from_secs_f64(rate.map_or(0.0, |rate| 8e-6 * len as f64 / rate));
            queue.send((free_at + Duration::from_millis(rate.map_or(0, |_| 25)), buffer[..len].to_vec())).unwrap();
            total += len as u64;
        }
        drop(queue);
        total
    })
}
