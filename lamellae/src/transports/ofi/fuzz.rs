//! Feeds any headers to the checks that a message passes before it is delivered.

use super::frame::{BATCH, FRAME, HEADER, Header, is_numbered};
use super::seq_window::SeqWindow;

const TOKEN: u64 = u64::from_le_bytes(*b"thetoken");
const NUM_PES: usize = 3;
const WINDOW: u32 = 4;

/// `input` has a header and a length of four bytes for each message.
pub(crate) fn messages(input: &[u8]) {
    let mut window = SeqWindow::new(WINDOW);
    let (mut sent, mut delivered) = (0, 0);
    for message in input.as_chunks::<{ HEADER + 4 }>().0 {
        let header: Header = bytemuck::pod_read_unaligned(&message[..HEADER]);
        let len = bytemuck::pod_read_unaligned::<u32>(&message[HEADER..]) as usize;
        if !header.is_good(len, TOKEN, NUM_PES) {
            continue;
        }
        assert!(header.token == TOKEN && (header.source as usize) < NUM_PES);
        assert!((HEADER..=FRAME).contains(&len), "it does not fit its buffer");
        assert_eq!(header.kind == BATCH, len > HEADER, "a batch is told by its length");

        window.confirm(header.received);
        let earlier = sent;
        while window.has_room() {
            sent = window.next_number() + 1;
            assert!(sent <= earlier + WINDOW, "an ack counted what was never sent");
        }
        if is_numbered(header.kind) {
            let mut next = window.arrive(header.number, header.number);
            while let Some(number) = next {
                assert_eq!(number, delivered, "out of order");
                delivered += 1;
                next = window.next_early();
            }
        }
        assert_eq!(window.take_ack(), delivered);
    }
}
