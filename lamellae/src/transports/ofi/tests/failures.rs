//! Bad messages, bad keys, and accesses that cannot end well.

use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use super::{RXM, connect_with, using};
use crate::conformance::tests::connect_threads;
use crate::contract::memory::{Access, AtomicOp, Memory, Pages, Width, Window};
use crate::contract::{Config, Departure, ErrorKind, Event, Lamellae, Result};
use crate::transports::ofi::Ofi;
use crate::transports::ofi::frame::{BATCH, FRAME, HEADER, Header};
use crate::transports::ofi::operation::{Operation, Work};
use crate::transports::ofi::provider_info::MR_MODES;
use crate::transports::ofi::state::EndpointState;

fn pair() -> Option<[Ofi; 2]> {
    connect_threads(2, &using(RXM)?, connect_with(MR_MODES, |_| {})).try_into().ok()
}

/// Polls `ends`, and shows `inspect` each event and then `None`, until it gives a value.
fn until<T>(ends: &[&Ofi], mut inspect: impl FnMut(Option<Event<'_>>) -> Option<T>) -> T {
    let (start, mut found) = (Instant::now(), None);
    while found.is_none() {
        assert!(start.elapsed() < Duration::from_secs(60), "it hangs");
        for end in ends {
            end.poll(&mut |event| found = found.take().or_else(|| inspect(Some(event))));
            end.wait(Some(Duration::from_millis(1)));
        }
        found = found.or_else(|| inspect(None));
    }
    found.unwrap()
}

fn start(window: &dyn Window, access: Access<'_>) -> Receiver<Result<u64>> {
    let (done, outcome) = channel();
    window.start(0, access, Box::new(move |result| done.send(result).unwrap()));
    outcome
}

/// Sends PE 1 a message of `len` bytes, whatever `header` says.
fn send_raw(from: &Ofi, header: Header, len: usize) {
    from.shared.with(|state| {
        let buffer = state.buffers.take(&mut state.endpoint, len).unwrap();
        buffer.pages.write(0, bytemuck::bytes_of(&header)).unwrap();
        state.submit(Operation { pe: 1, work: Work::Send, buffer, len, done: None, age: 0 });
    });
}

fn assert_next_batch_is_real(sender: &Ofi, receiver: &Ofi) {
    assert!(sender.try_send(1, &[b"real"]));
    until(&[sender, receiver], |event| {
        assert!(matches!(event?, Event::Batch { source: 0, bytes: b"real" }));
        Some(())
    });
}

#[test]
fn messages_that_are_not_the_jobs_are_ignored() {
    let Some([sender, receiver]) = pair() else { return };
    let token = sender.shared.with(|state| state.token).unwrap();
    // It has the number of the next batch, so it would take that one's place.
    let good = Header { token, source: 0, kind: BATCH, head_len: 0, number: 1, received: 0 };
    for (header, len) in [
        (Header { token: token ^ 1, ..good }, 100),
        (Header { source: 2, ..good }, 100),
        (Header { source: 1, number: 0, ..good }, 100),
        (Header { kind: 4, ..good }, 100),
        (good, HEADER),
        (good, HEADER - 1),
    ] {
        send_raw(&sender, header, len);
    }
    assert_next_batch_is_real(&sender, &receiver);
}

#[test]
fn another_job_is_ignored_even_if_its_message_is_too_long() {
    let Some([sender, receiver]) = pair() else { return };
    let [stranger, _its_peer] = pair().unwrap();
    let name = receiver.shared.with(|state| state.endpoint.name().unwrap()).unwrap();
    let misdirect = |state: &mut EndpointState| {
        state.endpoint.peers.clear();
        state.endpoint.insert_peers(0, &[name.clone(), name]).unwrap();
        state.token
    };
    let token = stranger.shared.with(misdirect).unwrap();
    for len in [100, FRAME + 1] {
        send_raw(
            &stranger,
            Header { token, source: 0, kind: BATCH, head_len: 0, number: 1, received: 0 },
            len,
        );
    }
    let mut polls_since_sent = 0;
    until(&[&receiver], |event| {
        assert!(event.is_none(), "{event:?}");
        stranger.shared.with(EndpointState::progress);
        polls_since_sent += usize::from(!stranger.shared.with(|state| state.must_retry())?);
        (polls_since_sent == 20).then_some(())
    });
    assert_next_batch_is_real(&sender, &receiver);
}

#[test]
fn a_wrong_key_reaches_nothing_and_costs_the_peer() {
    let Some([caller, owner]) = pair() else { return };
    let [exposed, other] = [(); 2].map(|()| owner.expose(4096).unwrap());
    let key_of = |key: Vec<u8>| u64::from_le_bytes(key.as_chunks().0[1]);
    assert!(key_of(exposed.key()).abs_diff(key_of(other.key())) > 1000, "keys can be guessed");
    let mut key = exposed.key();
    key[8] ^= 1;
    let outcome = start(&*caller.attach(1, &key).unwrap(), Access::Write(&[1; 8]));
    let error = until(&[&caller, &owner], |_| outcome.try_recv().ok()).unwrap_err();
    assert!(error.to_string().starts_with("PE 1 is lost to PE 0: libfabric"), "{error}");
    assert_eq!(exposed.pages().atomic(0, Width::U64, AtomicOp::Load), Ok(0));
}

#[test]
fn a_departure_ends_the_accesses_to_that_peer() {
    let Some([caller, owner]) = pair() else { return };
    let exposed = owner.expose(4096).unwrap();
    let window = caller.attach(1, &exposed.key()).unwrap();
    let add = || Access::Atomic(Width::U64, AtomicOp::Add(1));
    let unserved = start(&*window, add());
    let how = Departure::Failed("ran out of luck".into());
    // Its endpoint closes first, as in a crash.
    owner.shared.close(&how);
    owner.close(&how);
    assert_eq!(until(&[&caller], |_| unserved.try_recv().ok()), Err(how.as_error(1)));
    assert_eq!(start(&*window, add()).try_recv(), Ok(Err(how.as_error(1))));
}

#[test]
fn closing_ends_every_access() {
    let Some([caller, owner]) = pair() else { return };
    let exposed = owner.expose(4096).unwrap();
    let window = caller.attach(1, &exposed.key()).unwrap();
    let get = || Access::Get(Pages::zeroed(4096).unwrap());
    let unserved = start(&*window, get());
    caller.close(&Departure::Failed("gave up".into()));
    for outcome in [unserved, start(&*window, get())] {
        assert_eq!(outcome.try_recv().unwrap().unwrap_err().kind(), ErrorKind::PeerFailed);
    }
}

#[test]
fn either_end_can_go_while_a_get_has_half_arrived() {
    /// More than the sockets hold.
    const LEN: usize = 64 << 20;
    let how = Departure::Failed("gave up".into());
    for is_owner_first in [false, true] {
        let Some([caller, owner]) = pair() else { return };
        let (exposed, into) = (owner.expose(LEN).unwrap(), Pages::zeroed(LEN).unwrap());
        exposed.pages().write(0, &[1]).unwrap();
        let outcome = start(&*caller.attach(1, &exposed.key()).unwrap(), Access::Get(into.clone()));
        let has_begun = || into.atomic(0, Width::U32, AtomicOp::Load) != Ok(0);
        while !has_begun() {
            for end in [&owner, &caller] {
                end.poll(&mut |_| {});
            }
        }
        if is_owner_first {
            owner.close(&how);
            // The provider may learn of the broken connection from a send.
            for _ in 0..3 {
                let _ = caller.try_send(1, &[b"late"]);
            }
        } else {
            caller.close(&how);
        }
        let error = until(&[&caller], |_| outcome.try_recv().ok()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PeerFailed);
    }
}

#[test]
fn a_lost_message_is_an_error_but_a_peer_that_never_polls_is_not() {
    let Some(config) = using(RXM) else { return };
    let config = Config { peer_timeout: Duration::from_secs(1), ..config };
    let ends = connect_threads(3, &config, connect_with(MR_MODES, |_| {}));
    assert!(ends[0].try_send(2, &[b"unread"]));
    // Its receiver drops a frame with another token, as if it had never come.
    ends[0].shared.with(|state| {
        state.token ^= 1;
        assert!(state.try_send(1, 0, &[b"lost"]));
        state.token ^= 1;
    });
    let error = until(&[&ends[0], &ends[1]], |event| match event? {
        // PE 1 may hear that it was given up, and lose the others, before PE 0 is polled.
        Event::Departed { pe, how } => (pe == 1).then(|| how.as_error(pe).to_string()),
        other => panic!("{other:?}"),
    });
    assert!(error.starts_with("PE 1 is lost to PE 0: it runs, but the fabric has lost"), "{error}");
    assert_eq!(ends[0].shared.with(|state| state.departure_of(2).cloned()), Some(None));
}
