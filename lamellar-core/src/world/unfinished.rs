//! What would be lost if this PE left now.

use crate::base::failures::merge_errors;
use crate::base::pe_list::list_pes;
use crate::engine::{Engine, credit, unobserved};
use crate::p2p::matching;
use crate::{Error, ErrorKind};

/// The work that leaving without a shutdown may lose, as an error. It takes the unobserved failures
/// too.
pub(super) fn losses_by_leaving(engine: &Engine) -> Option<Error> {
    engine.flush();
    matching::note_unreceived_slices(engine);
    let loss = |text| Error::on_pe(ErrorKind::Mismatch, engine.my_pe, text);
    let receivers = credit::unconfirmed_pes(engine);
    let messages = (!receivers.is_empty()).then(|| {
        loss(format!("its messages to {} may not have been handled", list_pes(receivers)))
    });
    let work = engine.detached.oldest();
    let work = work.map(|site| loss(format!("the blocking work spawned at {site} has not ended")));
    merge_errors(
        merge_errors(messages, work),
        unobserved::take_failures(engine, &engine.world).into_error(),
    )
}
