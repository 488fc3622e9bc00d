//! What one PE knows of a region: its own block, if it has one, and how to reach the others.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::sync::{Arc, OnceLock};

use lamellae::memory::{AtomicOp, Pages, Width, Window};
use serde::{Deserialize, Serialize};

use super::heap::{self, Address, Block, Heap, OwnerProcess};
use super::service::WAKE;
use crate::base::type_mark::TypeMark;
use crate::engine::frame::Header;
use crate::engine::link;
use crate::{Error, ErrorKind, Remote, Result, Team};

/// The smallest page size.
pub(super) const LARGEST_ALIGNMENT: usize = 4096;
const CACHE_LINE: usize = 64;

pub(super) struct Part {
    pub(super) team: Team,
    pub(super) shape: Shape,
    /// The rank of the only member that has a block, unless all have.
    pub(super) owner: Option<usize>,
    /// One for each member that has a block.
    blocks: Box<[MemberBlock]>,
    _block: Option<Block>,
    owner_process: OwnerProcess,
}

/// What every block of a region holds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Shape {
    item: u64,
    pub(super) len: usize,
    /// The offset of the sleep flag: a word after the items, in a cache line of its own, that is set
    /// while the block's owner sleeps in `wait_until`.
    sleep_flag_at: usize,
}

/// One member's block.
pub(super) struct MemberBlock {
    /// A world rank.
    pub(super) pe: usize,
    address: Option<Address>,
    /// Found on first use.
    access_path: OnceLock<AccessPath>,
}

/// How this PE reaches a block. With neither, it sends messages.
struct AccessPath {
    pages: Option<Pages>,
    window: Option<Arc<dyn Window>>,
}

impl Shape {
    pub(super) fn of<T: Remote>(len: usize) -> Result<Self> {
        if align_of::<T>() > LARGEST_ALIGNMENT {
            let message = format!(
                "a region's items cannot be aligned to more than {LARGEST_ALIGNMENT} bytes"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        let bytes = len
            .checked_mul(size_of::<T>())
            .filter(|&bytes| bytes <= isize::MAX as usize)
            .ok_or_else(|| {
            Error::new(
                ErrorKind::OutOfMemory,
                format!("{len} items of {} bytes are more than any memory", size_of::<T>()),
            )
        })?;
        // Never 0, so that even an empty block is as long, and so as aligned, as an item.
        let sleep_flag_at = bytes.max(1).next_multiple_of(CACHE_LINE.max(align_of::<T>()));
        Ok(Self { item: TypeMark::of::<T>().0, len, sleep_flag_at })
    }

    pub(super) fn holds<T: Remote>(&self) -> bool {
        self.item == TypeMark::of::<T>().0
    }

    pub(super) fn block_len(&self) -> usize {
        self.sleep_flag_at + CACHE_LINE
    }
}

impl Part {
    /// `addresses` has an entry for each member that has a block.
    pub(super) fn new(
        team: &Team,
        shape: Shape,
        owner: Option<usize>,
        addresses: Vec<Option<Address>>,
        block: Option<Block>,
    ) -> Self {
        let member = |(index, address)| {
            let rank = owner.unwrap_or(index);
            let own = block.as_ref().filter(|_| rank == team.my_pe());
            let own =
                own.map(|block| AccessPath { pages: Some(block.pages.clone()), window: None });
            MemberBlock {
                pe: team.group().pe_of(rank),
                address,
                access_path: own.map_or_else(OnceLock::new, Into::into),
            }
        };
        let blocks = addresses.into_iter().enumerate().map(member).collect();
        let owner_process = Heap::of(team.engine()).owner_process;
        Self { team: team.clone(), shape, owner, blocks, _block: block, owner_process }
    }

    /// The block of the member with `rank`, whether or not that is still alive.
    #[inline]
    pub(super) fn member(&self, rank: usize) -> Result<&MemberBlock> {
        self.owner_process.check()?;
        self.find_member(rank)
    }

    #[inline]
    fn find_member(&self, rank: usize) -> Result<&MemberBlock> {
        self.blocks
            .get(rank.wrapping_sub(self.owner.unwrap_or(0)))
            .ok_or_else(|| self.no_block(rank))
    }

    #[cold]
    fn no_block(&self, rank: usize) -> Error {
        match self.owner {
            Some(owner) => Error::new(
                ErrorKind::InvalidPe,
                format!("this region lives on PE {owner}, not on PE {rank}"),
            ),
            None => self.team.no_such_rank(rank),
        }
    }

    #[inline]
    pub(super) fn living_block(&self, rank: usize) -> Result<&MemberBlock> {
        // To a forked child, and after shutdown, every PE has departed.
        let member = self.find_member(rank)?;
        self.team
            .engine()
            .departure(member.pe)
            .map_or(Ok(member), |departure| Err(departure.clone()))
    }

    #[inline]
    fn access_path<'a>(&self, member: &'a MemberBlock) -> &'a AccessPath {
        member.access_path.get_or_init(|| {
            let (engine, len, address) =
                (self.team.engine(), self.shape.block_len(), member.address.as_ref());
            let window = address.and_then(|address| heap::attach(engine, member.pe, address, len));
            let segment = window.as_ref().and_then(|window| window.mapped()).zip(address);
            let pages =
                segment.and_then(|(segment, address)| segment.slice(address.offset, len).ok());
            AccessPath { pages, window }
        })
    }

    /// The block's memory, if this process can address it.
    #[inline]
    pub(super) fn pages<'a>(&self, member: &'a MemberBlock) -> Option<&'a Pages> {
        self.access_path(member).pages.as_ref()
    }

    /// The transport's way into the block, if it has one, and where the block starts in that.
    pub(super) fn window<'a>(&self, member: &'a MemberBlock) -> Option<(&'a dyn Window, usize)> {
        Some((self.access_path(member).window.as_deref()?, member.address.as_ref()?.offset))
    }

    /// This PE's block.
    #[inline]
    pub(super) fn local(&self) -> Result<(&MemberBlock, &Pages)> {
        let member = self.member(self.team.my_pe())?;
        Ok((member, self.pages(member).expect("a PE's own block is mapped")))
    }

    /// Completes a copy into `member`'s block.
    #[inline]
    pub(super) fn after_copy(&self, member: &MemberBlock, pages: &Pages) {
        fence(SeqCst);
        self.after_update(member, pages);
    }

    /// Wakes the block's owner if it sleeps in `wait_until`. The owner sets the sleep flag and then
    /// reads the block; a writer changes the block and then reads the flag. So one sees the other's
    /// write.
    #[inline]
    pub(super) fn after_update(&self, member: &MemberBlock, pages: &Pages) {
        if self.sleep_flag(pages, AtomicOp::Load) != 0 {
            self.wake_sleeper(member, pages);
        }
    }

    #[cold]
    fn wake_sleeper(&self, member: &MemberBlock, pages: &Pages) {
        if self.sleep_flag(pages, AtomicOp::Swap(0)) != 0 {
            link::transmit(
                self.team.engine(),
                member.pe,
                &[Header::alone(WAKE, self.team.id(), 0).as_bytes()],
            );
        }
    }

    pub(super) fn set_sleep_flag(&self, pages: &Pages) {
        self.sleep_flag(pages, AtomicOp::Swap(1));
        fence(SeqCst);
    }

    #[inline]
    fn sleep_flag(&self, pages: &Pages, op: AtomicOp) -> u64 {
        pages.atomic(self.shape.sleep_flag_at, Width::U64, op).expect("the block has an alarm")
    }
}
