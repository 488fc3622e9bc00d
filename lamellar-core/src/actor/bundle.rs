//! Updates or answers for one actor or asker, under one label. A run of the engine's is a series of
//! bundles, and its tag names their lane.

use bytemuck::{Pod, Zeroable};

use super::framing::{Framing, Layout};
use super::hub::{Consignment, Hop, Hub};
use super::shard::Bundle;
use crate::Team;
use crate::engine::frame::{Header, Kind, Record, Tag};
use crate::engine::{Held, Lane, Route};
use crate::objects::Handle;
use crate::team::Way;

/// About what a queued bundle takes besides its bytes.
const WEIGHT: u64 = 192;

pub(super) const LABEL: usize = size_of::<Label>();

/// Matches answers to the call that asked for them.
pub(super) type InquiryId = u32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Updates,
    Questions(InquiryId),
    Answers(InquiryId),
    /// An error in place of one answer.
    Failure(InquiryId),
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Label {
    group: u64,
    len: usize,
    /// World ranks.
    pub(super) source: u32,
    pub(super) target: u32,
    pub(super) actor: u32,
    pub(super) count: u32,
    inquiry: InquiryId,
    purpose: u8,
    framing: u8,
}

impl Label {
    pub(super) fn new(
        group: u64,
        (source, target): (usize, usize),
        what: Consignment,
        len: usize,
    ) -> Self {
        let (purpose, inquiry) = match what.purpose {
            Purpose::Updates => (0, 0),
            Purpose::Questions(inquiry) => (1, inquiry),
            Purpose::Answers(inquiry) => (2, inquiry),
            Purpose::Failure(inquiry) => (3, inquiry),
        };
        Self {
            group,
            len,
            source: source as u32,
            target: target as u32,
            actor: what.actor as u32,
            count: what.count,
            inquiry,
            purpose,
            framing: what.framing as u8,
        }
    }

    fn framing(self) -> Framing {
        Framing::ALL[usize::from(self.framing)]
    }

    /// `body` is this bundle's.
    pub(super) fn layout(self, body: &Held) -> Layout {
        Layout::new(self.framing(), body.format(), self.count, body.len())
    }

    pub(super) fn purpose(self) -> Purpose {
        match self.purpose {
            0 => Purpose::Updates,
            1 => Purpose::Questions(self.inquiry),
            2 => Purpose::Answers(self.inquiry),
            _ => Purpose::Failure(self.inquiry),
        }
    }
}

/// A bundle's credit and its place in the team's count of work, both given up on drop.
pub(super) struct Ticket {
    pub(super) team: Team,
    from: Hop,
    cost: u64,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.team.engine().release(self.from.pe, self.from.lane, self.cost);
        self.team.state().count_finished(1);
    }
}

/// `parts` begin with the label. Statistics show its records under `name`.
pub(super) fn append(team: &Team, Hop { pe, lane }: Hop, name: &'static str, parts: [&[u8]; 2]) {
    let count = bytemuck::pod_read_unaligned::<Label>(&parts[0][..LABEL]).count;
    let route = Route { pe, team, tag: Tag::new(Kind::Bundles, lane as u32), weight: WEIGHT };
    // If the PE has gone, every later call on the group says so.
    let _ = team.engine().append_bundle(route, (name, count), parts);
}

/// Takes a run from the PE `from`. No user code runs here.
pub(crate) fn accept_bundles(team: &Team, from: usize, header: Header, mut run: &[u8]) {
    let (engine, from) = (team.engine(), Hop { pe: from, lane: Lane::of(header.tag) });
    team.state().count_arrived(from.pe, Way::Batched, header.count);
    while let Some(label) = run.get(..LABEL).map(bytemuck::pod_read_unaligned::<Label>) {
        let whole = run.split_off(..LABEL + label.len).expect("the bundle is whole");
        let ticket = Ticket { team: team.clone(), from, cost: whole.len() as u64 + WEIGHT };
        if matches!(from.lane, Lane::FirstHop) {
            engine.relay(label.target as usize, engine.pool.join(&[whole]), ticket);
            continue;
        }
        let source = label.source as usize;
        let Some(hold) = engine.adopt(label.group, source) else { continue };
        let Some(hub) = hold.part::<Hub>() else { continue };
        let group = Handle::new(hub, hold);
        let has_trailer = label.framing() == Framing::WithTrailer;
        let record = Record { bytes: &whole[LABEL..], has_trailer };
        let bytes = engine.hold_record(record, source);
        match label.purpose() {
            Purpose::Updates | Purpose::Questions(_) => {
                Hub::deliver(&group, Bundle { label, bytes, group: group.clone(), ticket })
            }
            Purpose::Answers(_) | Purpose::Failure(_) => group.part.accept_answers(label, bytes),
        }
    }
}
