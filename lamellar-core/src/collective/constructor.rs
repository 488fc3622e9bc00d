//! The collective part of making a distributed object.

use std::sync::Arc;

use super::barrier::Inline;
use super::call::Opening;
use super::{Call, Signature};
use crate::Team;
use crate::objects::Handle;

impl Team {
    /// Begins a call in which the members agree on an object's id.
    #[track_caller]
    pub(crate) fn open_constructor(&self, signature: Signature) -> Opening<'_> {
        let id = (self.my_pe() == 0).then(|| self.engine().fresh_object_id().to_ne_bytes());
        self.open_with(
            signature,
            Ok(()),
            id.as_ref().map_or(Inline::None, |id| Inline::Broadcast(id)),
        )
    }
}

impl Call<'_> {
    /// Installs this PE's part. The handle must not travel before the call has
    /// [synchronised](Self::synchronise).
    pub(crate) fn install<P: Send + Sync + 'static>(&self, part: P) -> Arc<Handle<P>> {
        let (id, part) = (bytemuck::pod_read_unaligned(&self.inline), Arc::new(part));
        let hold = self.team.engine().install(id, self.team.state().clone(), Some(part.clone()));
        Handle::new(part, hold)
    }
}
