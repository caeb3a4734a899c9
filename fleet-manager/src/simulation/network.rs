//! What goes between hosts and leaders, and how it goes astray.

use tidepool_model::protocol::host::{HostReport, Orders, Receipt};
use tidepool_model::protocol::{Known, Versioned};

use super::{SECOND, Tick, World};

#[derive(Clone)]
pub enum Message {
    Report(Box<HostReport>),
    Poll(Known),
    Receipt(Receipt),
    Orders(Box<Versioned<Orders>>),
}

#[derive(Clone)]
pub struct Letter {
    pub due: Tick,
    pub host: usize,
    pub term: i64,
    /// An answer repeats it, as a connection would tie the two together.
    pub call: u64,
    pub message: Message,
}

impl World {
    pub(super) fn post(&mut self, mut letter: Letter) {
        if self.mishap(3) {
            let due = self.now + self.dice.within(0..6 * SECOND);
            self.mail.push(Letter { due, ..letter.clone() });
        }
        if self.mishap(6) {
            letter.due = self.now + self.dice.within(1..3 * SECOND);
        }
        if !self.mishap(3) {
            self.mail.push(letter);
        }
    }

    pub(super) fn deliver(&mut self) {
        for letter in std::mem::take(&mut self.mail) {
            let (host, now) = (&self.hosts[letter.host], self.now);
            let leader = self.leaders.iter().position(|leader| leader.control.term == letter.term);
            match letter.message {
                _ if letter.due > now => self.mail.push(letter),
                _ if host.parted_until > now => {}
                Message::Report(_) | Message::Poll(_) => match leader {
                    Some(leader) if self.leaders[leader].stalled_until > now => self.mail.push(letter),
                    Some(leader) => self.leaders[leader].inbox.push(letter),
                    None => {}
                },
                _ if host.stalled_until > now => self.mail.push(letter),
                Message::Receipt(receipt) => self.take_receipt(letter.host, letter.call, &receipt),
                Message::Orders(orders) => self.take_orders(letter.host, letter.call, *orders),
            }
        }
    }

    /// Whether one host's processes can reach the other's.
    pub(super) fn are_linked(&self, one: usize, other: usize) -> bool {
        let is_alone = |host: usize| self.hosts[host].is_isolated && self.hosts[host].parted_until > self.now;
        one == other || !(is_alone(one) || is_alone(other))
    }
}
