//! Two PEs' multicasts.

use loom::thread;

use super::{SHORT, batch, check};
use crate::rings::{Arena, MulticastRing};

fn rings() -> [MulticastRing; 2] {
    let layout = Arena::create(2).unwrap().layout;
    [0, 1].map(|pe| MulticastRing::new(layout.multicast_pages(), pe))
}

#[test]
fn a_slot_is_reused_only_after_it_has_been_read() {
    /// One more than the slots.
    const MULTICASTS: u64 = 3;
    check(|| {
        let [reader, mut writer] = rings();
        let writing = thread::spawn(move || {
            for number in 0..MULTICASTS {
                while !writer.try_send(number, [number; 4], &batch(number as usize, SHORT)) {
                    thread::yield_now();
                }
            }
        });
        for number in 0..MULTICASTS {
            reader.release_before(number);
            while reader.head(1, number).inspect(|head| assert_eq!(*head, [number; 4])).is_none() {
                thread::yield_now();
            }
            let mut body = [0; SHORT];
            reader.read_body(1, number, 0, &mut body);
            assert_eq!(*batch(number as usize, SHORT), body);
        }
        writing.join().unwrap();
    });
}

#[test]
fn a_reader_that_stops_looking_has_the_multicast_or_gets_a_message() {
    check(|| {
        let [mut reader, mut writer] = rings();
        reader.release_before(0);
        let writing = thread::spawn(move || {
            assert!(writer.try_send(0, [7; 4], &[]));
            writer.has_asked(0, 0)
        });
        reader.ask_for_messages(0);
        let has_multicast = reader.head(1, 0).is_some();
        assert!(writing.join().unwrap() || has_multicast);
    });
}
