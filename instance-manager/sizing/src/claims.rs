//! The instance's side of its reservation. What it believes it holds never exceeds what the ledger says.

use tidepool_model::Acu;
use tidepool_model::protocol::manager::Claim;

pub(super) struct Claims {
    current: Claim,
    reserved: Acu,
    /// Grants that answer earlier claims crossed a shrink on their way, and promise what has since been given back.
    last_lowering: u64,
    last_answered: u64,
}

impl Claims {
    pub fn new(start: Acu) -> Self {
        Self {
            current: Claim { number: 0, capacity: start, vital: Acu::ZERO },
            reserved: start,
            last_lowering: 0,
            last_answered: 0,
        }
    }

    pub fn current(&self) -> Claim {
        self.current
    }

    pub fn reserved(&self) -> Acu {
        self.reserved
    }

    pub fn update(&mut self, capacity: Acu, vital: Acu) -> Option<Claim> {
        if (capacity, vital) == (self.current.capacity, self.current.vital) {
            return None;
        }
        let number = self.current.number + 1;
        if capacity < self.current.capacity {
            self.reserved = self.reserved.min(capacity);
            self.last_lowering = number;
        }
        self.current = Claim { number, capacity, vital };
        Some(self.current)
    }

    /// Whether the host has had its say on this much.
    pub fn is_answered(&self, capacity: Acu) -> bool {
        capacity <= self.current.capacity && self.last_answered == self.current.number
    }

    pub fn granted(&mut self, claim: u64, reserved: Acu) {
        self.last_answered = claim;
        if claim >= self.last_lowering {
            self.reserved = reserved;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_that_crosses_a_shrink_is_void() {
        let mut claims = Claims::new(Acu::whole(1));
        let grow = claims.update(Acu::whole(4), Acu::ZERO).unwrap();
        let shrink = claims.update(Acu::whole(1), Acu::ZERO).unwrap();
        claims.granted(grow.number, Acu::whole(4));
        assert_eq!(claims.reserved(), Acu::whole(1));
        claims.granted(shrink.number, Acu::from_milli(1500));
        assert_eq!(claims.reserved(), Acu::from_milli(1500));
    }
}
