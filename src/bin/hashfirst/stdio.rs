//! Frames and payloads on the standard descriptors.
//!
//! Tokio's stdin and stdout copy every byte once more and change threads for every read. Here a
//! whole frame is read or written by plain calls on one blocking thread. The descriptors stay in
//! blocking mode, since other processes share them.

use std::{
    fs::File,
    io::{self, IoSlice, Write},
    os::fd::{AsFd, BorrowedFd},
    pin::Pin,
    task::{Context, Poll},
};

use futures::{Sink, SinkExt, Stream, StreamExt, sink, stream};
use hashfirst::{
    Error, Frame, Limits, Upload, UploadOptions,
    transport::{FrameReader, FrameWriter},
};
use rustix::event::{PollFd, PollFlags};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    runtime::Handle,
    task::{JoinError, spawn_blocking},
};

/// Reads a frame only when one is asked for, so that what follows the last piece stays unread.
pub fn stdin_frames(limits: &Limits) -> io::Result<impl Stream<Item = Result<Frame, Error>> + use<>> {
    let reader = FrameReader::new(Blocking::new(io::stdin().as_fd())?, limits);
    Ok(stream::unfold(reader, |reader| async {
        let (frame, reader) = spawn_blocking(|| Handle::current().block_on(reader.into_future())).await.ok()?;
        Some((frame?, reader))
    }))
}

pub async fn spool_stdin(options: UploadOptions) -> Result<Upload, Error> {
    let stdin = Blocking::new(io::stdin().as_fd()).map_err(Error::Source)?;
    spawn_blocking(|| Handle::current().block_on(options.reader(stdin))).await.unwrap_or_else(resume_panic)
}

pub fn stdout_frames(limits: &Limits) -> io::Result<impl Sink<Frame, Error = Error> + use<>> {
    let writer = FrameWriter::new(Blocking::new(io::stdout().as_fd())?, limits);
    Ok(sink::unfold(writer, |mut writer, frame: Frame| async {
        let written = spawn_blocking(|| Handle::current().block_on(writer.send(frame)).map(|()| writer));
        written.await.unwrap_or_else(resume_panic)
    }))
}

fn resume_panic<T>(error: JoinError) -> Result<T, Error> {
    error.try_into_panic().map_or(Err(Error::Canceled), |panic| std::panic::resume_unwind(panic))
}

/// A descriptor whose every poll blocks until it is ready.
struct Blocking(File);

impl Blocking {
    fn new(descriptor: BorrowedFd<'_>) -> io::Result<Self> {
        // The usual 64 KiB would wake both ends sixteen times a piece.
        #[cfg(target_os = "linux")]
        let _ = rustix::pipe::fcntl_setpipe_size(descriptor, 1 << 20);
        Ok(Self(descriptor.try_clone_to_owned()?.into()))
    }

    fn retry(&self, awaited: PollFlags, mut call: impl FnMut(&File) -> io::Result<usize>) -> Poll<io::Result<usize>> {
        loop {
            match call(&self.0) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // Whoever shares the descriptor may have made it non-blocking.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let _ = rustix::event::poll(&mut [PollFd::new(&self.0, awaited)], None);
                }
                result => return Poll::Ready(result),
            }
        }
    }
}

impl AsyncRead for Blocking {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        // The space is zeroed for each call, so little more is offered than a call will fill.
        let space = buffer.initialize_unfilled_to(buffer.remaining().min(256 << 10));
        self.retry(PollFlags::IN, |mut file| io::Read::read(&mut file, space)).map_ok(|len| buffer.advance(len))
    }
}

impl AsyncWrite for Blocking {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.retry(PollFlags::OUT, |mut file| file.write_vectored(slices))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
