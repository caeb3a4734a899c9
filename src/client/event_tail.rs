//! The events from some moment on, for operations whose outcome only an event tells.

use anyhow::Result;
use tidepool_model::api::{Event, List};

use super::api::{Api, parse};

pub struct EventTail {
    api: Api,
    seen: i64,
}

impl EventTail {
    pub fn from_now(api: &Api) -> Result<Self> {
        let seen = api.list::<Event>(&["events"], &[], 1)?.0.first().map_or(0, |event| event.id);
        Ok(Self { api: api.clone(), seen })
    }

    /// The oldest of those since the last call that is `wanted`.
    pub fn find(&mut self, wanted: impl Fn(&Event) -> bool) -> Result<Option<Event>> {
        let (mut events, mut query) = (Vec::new(), Vec::new());
        loop {
            let List::<Event> { items, next } = parse(&self.api.get(&["events"], &query)?)?;
            let has_more = items.last().is_some_and(|oldest| oldest.id > self.seen);
            events.extend(items.into_iter().filter(|event| event.id > self.seen));
            match next.filter(|_| has_more) {
                Some(cursor) => query = vec![("cursor", cursor)],
                None => break,
            }
        }
        self.seen = events.first().map_or(self.seen, |newest| newest.id);
        Ok(events.into_iter().rfind(wanted))
    }
}
