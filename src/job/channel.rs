//! What cronlock and a guard say to each other, over a socket pair.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use nix::sys::socket::{
    AddressFamily, MsgFlags, Shutdown, SockFlag, SockType, recv, send, shutdown, socketpair,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::spec::{Ending, Order, Spec, Survivor};

/// The first message to a guard. It starts no command before it has this.
#[derive(Serialize, Deserialize)]
pub struct Assignment<Name> {
    pub spec: Spec<Name>,
    /// The command's group takes the terminal on standard input.
    pub foreground: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    /// With the id of the command.
    Started(i32),
    /// With the error's number.
    CannotStart(i32),
    /// By this signal.
    Suspended(i32),
    Survived(Survivor),
    Ended(Ending),
}

/// One end, which never blocks.
pub struct Channel<Out, In>(OwnedFd, PhantomData<(Out, In)>);

pub fn pair() -> io::Result<(Channel<Order, Event>, Channel<Event, Order>)> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let (ours, guards) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, flags)?;
    Ok((Channel(ours, PhantomData), Channel(guards, PhantomData)))
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    /// A message to a peer that is dead or long frozen is dropped. The deadline covers both.
    pub fn send(&self, message: &Out) {
        let _ = self.write(message);
    }

    /// `WouldBlock` if there is nothing yet. Any other error means that the peer is gone.
    pub fn receive(&self) -> io::Result<In> {
        self.read(&mut [0; 256])
    }

    fn write(&self, message: &impl Serialize) -> io::Result<()> {
        Ok(send(self.0.as_raw_fd(), &serde_json::to_vec(message)?, MsgFlags::MSG_NOSIGNAL).map(drop)?)
    }

    fn read<T: DeserializeOwned>(&self, buffer: &mut [u8]) -> io::Result<T> {
        let mut read = || recv(self.0.as_raw_fd(), buffer, MsgFlags::empty());
        // A peer that left messages of ours unread is reported ahead of its own last messages.
        let length =
            read().or_else(|error| if error == nix::Error::ECONNRESET { read() } else { Err(error) })?;
        Ok(serde_json::from_slice(buffer.get(..length).unwrap_or_default())?)
    }
}

impl Channel<Order, Event> {
    /// After an error the guard has not got it, and never will.
    pub fn assign(&self, assignment: &Assignment<&str>) -> io::Result<()> {
        self.write(assignment)
    }

    /// Has a guard end that has got no assignment.
    pub fn dismiss(&self) {
        let _ = shutdown(self.0.as_raw_fd(), Shutdown::Write);
    }
}

impl Channel<Event, Order> {
    /// As [`Channel::receive`], for the one message that can be long.
    pub fn receive_assignment(&self) -> io::Result<Assignment<String>> {
        let length = recv(self.0.as_raw_fd(), &mut [], MsgFlags::MSG_PEEK | MsgFlags::MSG_TRUNC)?;
        self.read(&mut vec![0; length])
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<Out, In> From<Channel<Out, In>> for OwnedFd {
    fn from(channel: Channel<Out, In>) -> Self {
        channel.0
    }
}

impl<Out, In> AsRawFd for Channel<Out, In> {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
