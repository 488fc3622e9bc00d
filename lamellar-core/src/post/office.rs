//! Matching letters with receives, and sorting the steps of talks.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;

use super::Envelope;
use crate::engine::frame::Header;
use crate::engine::{Engine, Held, Lane};
use crate::lock::Lock;
use crate::team::TeamState;
use crate::wakers::WakeOnDrop;
use crate::{Error, ErrorKind, codec};

/// Names one side of a talk, on the PE that holds it. Later talks have higher numbers.
pub(super) type TalkId = u64;

/// The step that ends a talk early, with an error.
pub(super) const HANG_UP: u32 = u32::MAX;

/// The credit that a letter with `len` bytes of data takes.
pub(super) fn cost(len: usize) -> u64 {
    (len + size_of::<Letter>()) as u64
}

pub(super) struct Letter {
    /// A world rank.
    pub(super) source: usize,
    pub(super) envelope: Envelope,
    /// The data, or an offer.
    pub(super) contents: Held,
    /// The sender's side of the talk, if `contents` is an offer.
    pub(super) lender: Option<TalkId>,
    /// Its place among all the team's letters to this PE.
    arrival: u64,
}

impl Letter {
    /// Gives up on a receive for it, and reports that unless it follows from a member's failure.
    fn discard(self, engine: &Engine, team: &TeamState) {
        self.release_credit(engine);
        if team.mailbox.failed_member().is_none() {
            let (Envelope { tag, len, item }, pe, to) = (self.envelope, self.source, engine.my_pe);
            let message =
                format!("PE {pe} sent {len} × {item} with tag {tag}, which PE {to} never received");
            engine.note_failure(team, Error::on_pe(ErrorKind::Mismatch, pe, message));
        }
    }

    /// Tells the sender that the letter no longer waits here.
    pub(super) fn release_credit(&self, engine: &Engine) {
        if self.lender.is_none() {
            engine.release(self.source, Lane::Letters, cost(self.contents.len()));
        }
    }
}

/// A receive. Its source is a world rank, or any.
#[derive(Clone, Copy)]
pub(super) struct Wish {
    pub(super) source: Option<usize>,
    pub(super) tag: u64,
}

impl Wish {
    fn fits(self, letter: &Letter) -> bool {
        self.source.is_none_or(|source| source == letter.source)
    }
}

/// One side of a talk.
#[derive(Default)]
pub(super) struct Side {
    /// The other side's world rank and, once that is known, its id.
    pub(super) peer: Option<(usize, Option<TalkId>)>,
    /// A receive's letter, from its match until its future takes it.
    pub(super) letter: Option<Letter>,
    pub(super) wish: Option<Wish>,
    /// Each with the side that sent it, since one send may hear from several receives in turn.
    pub(super) steps: VecDeque<(u32, TalkId, Held)>,
    pub(super) hung_up: Option<Error>,
    pub(super) waker: Option<Waker>,
}

/// What waits under one tag. No letter here fits any receive here.
#[derive(Default)]
struct Unmatched {
    letters: VecDeque<Letter>,
    receives: VecDeque<(TalkId, Wish)>,
}

#[derive(Default)]
pub(crate) struct PostOffice(pub(super) Lock<Desk>);

#[derive(Default)]
pub(super) struct Desk {
    pub(super) sides: BTreeMap<TalkId, Side>,
    by_tag: BTreeMap<u64, Unmatched>,
    serial: u64,
}

impl Desk {
    pub(super) fn open(&mut self, side: Side) -> TalkId {
        self.serial += 1;
        self.sides.insert(self.serial, side);
        self.serial
    }

    fn under<T>(&mut self, tag: u64, change: impl FnOnce(&mut Unmatched) -> T) -> T {
        let unmatched = self.by_tag.entry(tag).or_default();
        let result = change(unmatched);
        if unmatched.letters.is_empty() && unmatched.receives.is_empty() {
            self.by_tag.remove(&tag);
        }
        result
    }

    /// Gives the receive `id` the oldest letter that fits, or lets it wait.
    pub(super) fn seek_letter(&mut self, id: TalkId, wish: Wish, woken: &mut WakeOnDrop) {
        let found = self.under(wish.tag, |unmatched| {
            let found = unmatched.letters.iter().position(|letter| wish.fits(letter));
            if found.is_none() {
                let at = unmatched.receives.partition_point(|(earlier, _)| *earlier < id);
                unmatched.receives.insert(at, (id, wish));
            }
            unmatched.letters.remove(found?)
        });
        found.into_iter().for_each(|letter| self.hand_over(id, letter, woken));
    }

    /// Gives `letter` to the oldest receive that it fits, or lets it wait.
    fn seek_receive(&mut self, letter: Letter, woken: &mut WakeOnDrop) {
        let found = self.under(letter.envelope.tag, |unmatched| {
            if let Some(index) = unmatched.receives.iter().position(|(_, wish)| wish.fits(&letter))
            {
                return unmatched.receives.remove(index).map(|(id, _)| (id, letter));
            }
            let at = unmatched.letters.partition_point(|earlier| earlier.arrival < letter.arrival);
            unmatched.letters.insert(at, letter);
            None
        });
        found.into_iter().for_each(|(id, letter)| self.hand_over(id, letter, woken));
    }

    fn hand_over(&mut self, id: TalkId, letter: Letter, woken: &mut WakeOnDrop) {
        let side = self.sides.get_mut(&id).expect("a waiting receive has a side");
        side.letter = Some(letter);
        woken.add(side.waker.take());
    }

    /// Closes a side. A letter that it never took, or was still `fetching`, goes to the next receive.
    pub(super) fn close(
        &mut self,
        id: TalkId,
        fetching: Option<Letter>,
        woken: &mut WakeOnDrop,
    ) -> Side {
        let mut side = self.sides.remove(&id).expect("a side is closed once");
        match (side.letter.take().or(fetching.filter(|_| side.hung_up.is_none())), side.wish) {
            (Some(letter), _) => self.seek_receive(letter, woken),
            (None, Some(wish)) => self
                .under(wish.tag, |unmatched| unmatched.receives.retain(|(other, _)| *other != id)),
            (None, None) => {}
        }
        side
    }

    /// Withdraws the offer of a send that was dropped before any receive had taken it.
    fn withdraw(&mut self, source: usize, lender: TalkId, woken: &mut WakeOnDrop) {
        let is_it = |letter: &Letter| (letter.source, letter.lender) == (source, Some(lender));
        self.by_tag
            .values_mut()
            .for_each(|unmatched| unmatched.letters.retain(|letter| !is_it(letter)));
        let matched = self.sides.iter_mut().find_map(|(&id, side)| {
            side.letter.take_if(|letter| is_it(letter)).and(Some((id, side.wish?)))
        });
        matched.into_iter().for_each(|(id, wish)| self.seek_letter(id, wish, woken));
    }
}

/// `header.count` is 1 if the letter holds an offer. There is no team if it has ended.
pub(crate) fn accept_letter(
    engine: &Engine,
    team: Option<&TeamState>,
    source: usize,
    header: Header,
    body: &[u8],
) {
    let (envelope, mut contents) = body.split_at(size_of::<Envelope>());
    let lender = (header.count == 1).then(|| split_id(&mut contents));
    let envelope = bytemuck::pod_read_unaligned(envelope);
    let letter = Letter { source, envelope, contents: engine.hold(contents), lender, arrival: 0 };
    let Some(team) = team else { return letter.discard(engine, &engine.world) };
    let mut woken = WakeOnDrop::default();
    let mut desk = team.post.0.lock();
    desk.serial += 1;
    let arrival = desk.serial;
    desk.seek_receive(Letter { arrival, ..letter }, &mut woken);
}

fn split_id(bytes: &mut &[u8]) -> TalkId {
    bytemuck::pod_read_unaligned(bytes.split_off(..size_of::<TalkId>()).expect("an id is there"))
}

impl PostOffice {
    /// A step's body starts with the ids of the receiving side, or 0, and of the sending side.
    pub(crate) fn accept_step(&self, engine: &Engine, source: usize, step: u32, mut body: &[u8]) {
        let (to, from) = (split_id(&mut body), split_id(&mut body));
        let bytes = engine.hold(body);
        let mut woken = WakeOnDrop::default();
        let desk = &mut *self.0.lock();
        if step == HANG_UP {
            let error = codec::decode(&bytes).unwrap_or_else(|error| error);
            // A send may not know which receive has its offer.
            let side = match desk.sides.contains_key(&to) {
                true => desk.sides.get_mut(&to),
                false => {
                    desk.sides.values_mut().find(|side| side.peer == Some((source, Some(from))))
                }
            };
            let Some(side) = side else { return desk.withdraw(source, from, &mut woken) };
            side.hung_up = Some(error);
            woken.add(side.waker.take());
        } else if let Some(side) = desk.sides.get_mut(&to) {
            side.steps.push_back((step, from, bytes));
            woken.add(side.waker.take());
        }
    }

    pub(crate) fn wake_all(&self) {
        let mut woken = WakeOnDrop::default();
        self.0.lock().sides.values_mut().for_each(|side| woken.add(side.waker.take()));
    }
}

impl TeamState {
    /// Discards the letters that wait for a receive, since none will come.
    pub(crate) fn discard_unreceived(&self, engine: &Engine) {
        let mut letters = Vec::new();
        self.post.0.lock().by_tag.retain(|_, unmatched| {
            letters.extend(unmatched.letters.drain(..));
            !unmatched.receives.is_empty()
        });
        for letter in letters {
            letter.discard(engine, self);
        }
    }
}

impl Engine {
    pub(crate) fn has_unreceived_slices(&self) -> bool {
        let has_letters = |unmatched: &Unmatched| !unmatched.letters.is_empty();
        self.objects.teams().iter().any(|team| team.post.0.lock().by_tag.values().any(has_letters))
    }

    /// Makes a failure of each slice that waits for a receive, since this PE is leaving.
    pub(crate) fn note_unreceived_slices(&self) {
        for team in self.objects.teams() {
            team.discard_unreceived(self);
        }
    }
}
