//! A handle to part of a region of either kind.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use lamellae::memory::Window;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::heap::Address;
use super::part::{MemberBlock, Part, Shape};
use super::windowed::RmaTarget;
use crate::base::bounds::{out_of_bounds, resolve_range};
use crate::base::codec;
use crate::engine::objects::handles::Listed;
use crate::engine::objects::{Handle, ObjectRef};
use crate::{Remote, Result, Team};

/// Either a [`SharedMemoryRegion`](crate::SharedMemoryRegion) or a
/// [`OneSidedMemoryRegion`](crate::OneSidedMemoryRegion), or a sub-region of one. Both deref to it.
///
/// Positions count items from the start of this sub-region, and ranks are those of the region's
/// team. The handle can travel to any member. The memory is freed after the last handle anywhere.
///
/// An access that races with a write to the same items leaves or reads unspecified values, and
/// nothing worse. Once a write's future is ready, whatever is ordered after that sees it: a later
/// access, a [`barrier`](Team::barrier), a message or a signal.
///
/// # Errors
///
/// Every access fails, with nothing changed, if it reaches outside the sub-region
/// ([`OutOfBounds`](crate::ErrorKind::OutOfBounds)) or names a PE that holds no part of it
/// ([`InvalidPe`](crate::ErrorKind::InvalidPe)). It also fails if that PE has died.
pub struct MemoryRegion<T> {
    pub(super) handle: Arc<Handle<Part>>,
    start: usize,
    len: usize,
    item: PhantomData<T>,
}

/// What a PE needs to reach a one-sided region that it has not seen before.
pub(super) type Description = (Shape, usize, Option<Address>);

impl<T> MemoryRegion<T> {
    pub(super) fn whole(handle: Arc<Handle<Part>>) -> Self {
        Self { start: 0, len: handle.part.shape.len, handle, item: PhantomData }
    }

    /// The number of items on each PE that holds a part.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The team whose members can use the region.
    pub fn team(&self) -> &Team {
        &self.part().team
    }

    /// The rank of the PE on which a one-sided region lives, or `None` for a shared one.
    #[inline]
    pub fn owner(&self) -> Option<usize> {
        self.part().owner
    }

    /// The items in `range`, which is relative to this sub-region.
    pub fn sub_region(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = resolve_range(&range, self.len)?;
        Ok(Self { start: self.start + range.start, len: range.len(), ..self.clone() })
    }

    /// The same bytes as items of `U`, if they are whole ones. Such a handle must not be sent.
    #[doc(hidden)] // Not stable: only for bindings.
    pub fn cast<U: Remote>(&self) -> Option<MemoryRegion<U>> {
        let items = |count: usize| {
            let bytes = count * size_of::<T>();
            bytes.checked_div(size_of::<U>()).filter(|_| bytes.is_multiple_of(size_of::<U>()))
        };
        let (start, len) = (items(self.start)?, items(self.len)?);
        Some(MemoryRegion { handle: self.handle.clone(), start, len, item: PhantomData })
    }

    #[inline]
    pub(super) fn part(&self) -> &Part {
        &self.handle.part
    }

    #[inline]
    pub(super) fn id(&self) -> u64 {
        self.handle.object_ref.id
    }

    /// The transport's way into `member`'s block, if it has one that `suits`.
    pub(super) fn rma_target<'a>(
        &'a self,
        member: &'a MemberBlock,
        suits: impl FnOnce(&dyn Window) -> bool,
    ) -> Option<RmaTarget<'a>> {
        let (window, offset) = self.part().window(member)?;
        suits(window).then_some(RmaTarget { region: &self.handle, pe: member.pe, window, offset })
    }

    pub(super) fn shares_items_with(&self, other: &Self) -> bool {
        self.id() == other.id()
            && self.start < other.start + other.len
            && other.start < self.start + self.len
    }

    /// The byte offset in a block of the `len` items at `at`, if they are within this sub-region.
    #[inline]
    pub(super) fn offset_of(&self, at: usize, len: usize) -> Result<usize> {
        if at > self.len || len > self.len - at {
            return Err(out_of_bounds(at, len, self.len));
        }
        Ok((self.start + at) * size_of::<T>())
    }
}

impl<T> Clone for MemoryRegion<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), ..*self }
    }
}

impl<T> fmt::Debug for MemoryRegion<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryRegion")
            .field("owner", &self.owner())
            .field("start", &self.start)
            .field("len", &self.len)
            .finish()
    }
}

impl<T> Serialize for MemoryRegion<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // A PE that has no part of the region may have no handle to its team either.
        let team = self.owner().map(|_| self.team());
        (Listed(&self.handle.object_ref), team, self.start, self.len).serialize(serializer)
    }
}

impl<'de, T: Remote> Deserialize<'de> for MemoryRegion<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (Listed(object_ref), team, start, len) =
            <(Listed<ObjectRef>, Option<Team>, usize, usize)>::deserialize(deserializer)?;
        let part = object_ref.part().or_else(|| {
            let (shape, owner, address): Description =
                codec::decode(&object_ref.description).ok()?;
            let team = team.filter(|team| team.id() == object_ref.members.id)?;
            Some(Arc::new(Part::new(&team, shape, Some(owner), vec![address], None)))
        });
        let whole = part
            .filter(|part| part.shape.holds::<T>())
            .map(|part| Self::whole(Handle::new(part, object_ref)));
        let region = whole.and_then(|whole| whole.sub_region(start..start.checked_add(len)?).ok());
        region.ok_or_else(|| {
            de::Error::custom(format_args!("the handle is not a region of `{}`", type_name::<T>()))
        })
    }
}
