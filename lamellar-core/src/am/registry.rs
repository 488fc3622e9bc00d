//! The handlers linked into this program, numbered alike on every PE.

use std::any::{Any, TypeId, type_name};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use lamellae::sort_by_number;

use super::dispatch::{Run, run_messages, weight_of};
use super::output::HandlerOutput;
use super::service::TeamHandlers;
use crate::base::codec;
use crate::base::codec::vector::Visitor;
use crate::engine::frame::OPERANDS;
use crate::engine::group::Group;
use crate::engine::run_queue::Scratch;
use crate::{ActiveMessage, Registered};

/// How to run one type of message.
pub(crate) struct HandlerVTable {
    pub(crate) name: fn() -> &'static str,
    pub(crate) run: fn(&Run<'_>, &mut Scratch),
    pub(crate) weight: fn() -> u64,
    pub(crate) type_id: fn() -> TypeId,
    /// Shows the fields of a message that its sender may have attached.
    pub(crate) visit_vectors: fn(&mut dyn Any, Visitor<'_>),
}

impl HandlerVTable {
    pub(crate) const fn of<M: ActiveMessage<Output: HandlerOutput<Way>>, Way>() -> Self {
        Self {
            name: type_name::<M>,
            run: run_messages::<M, Way>,
            weight: weight_of::<M>,
            type_id: TypeId::of::<M>,
            visit_vectors: |_, _| {},
        }
    }
}

/// The vtable and id of a message type marked `#[am]`.
pub struct Handler {
    pub(crate) vtable: HandlerVTable,
    id: AtomicU32,
}

impl Handler {
    /// The handler of `M`.
    pub const fn of<M: ActiveMessage<Output: HandlerOutput<Way>> + Registered, Way>() -> Self {
        let visit_vectors = |message: &mut dyn Any, visitor: Visitor<'_>| {
            message.downcast_mut::<M>().expect("a handler has one type").visit_vectors(visitor);
        };
        Self {
            vtable: HandlerVTable { visit_vectors, ..HandlerVTable::of::<M, Way>() },
            id: AtomicU32::new(u32::MAX),
        }
    }

    /// The index in `handlers()`, which every engine calls before it sends anything.
    #[inline]
    pub(crate) fn id(&self) -> u32 {
        self.id.load(Relaxed)
    }
}

/// What `#[am]` submits.
pub struct Registration(pub &'static Handler);

inventory::collect!(Registration);

/// Implements `Registered` for a type, and submits its handler.
#[doc(hidden)]
#[macro_export]
macro_rules! __register_message {
    ($message:ty $(, $vector:tt)*) => {
        const _: () = {
            static __LAMELLAR_HANDLER: $crate::__private::Handler =
                $crate::__private::Handler::of::<$message, _>();

            impl $crate::Registered for $message {
                #[inline]
                fn handler() -> &'static $crate::__private::Handler {
                    &__LAMELLAR_HANDLER
                }

                #[inline(always)]
                fn reply_type() -> $crate::__private::ReplyType<<Self as $crate::ActiveMessage>::Output> {
                    $crate::__private::ReplyType::of::<Self, _>()
                }

                #[inline]
                fn visit_vectors(&mut self, _visitor: $crate::__private::vector::Visitor<'_>) {
                    $($crate::__private::vector::visit(&mut self.$vector, _visitor);)*
                }
            }

            $crate::__private::inventory::submit!($crate::__private::Registration(
                &__LAMELLAR_HANDLER
            ));
        };
    };
}

/// Every linked handler, by id. They are sorted by `TypeId`, since type names need not be unique.
pub(super) fn handlers() -> &'static [&'static Handler] {
    static HANDLERS: LazyLock<Vec<&Handler>> = LazyLock::new(|| {
        let mut handlers: Vec<_> = inventory::iter::<Registration>().map(|entry| entry.0).collect();
        assert!(
            handlers.len() <= OPERANDS / 2,
            "a program has at most {} message types",
            OPERANDS / 2
        );
        sort_by_number(&mut handlers, |handler| codec::of_word((handler.vtable.type_id)()));
        for (id, handler) in (0..).zip(&handlers) {
            handler.id.store(id, Relaxed);
        }
        handlers
    });
    &HANDLERS
}

/// The handler numbered `id`: one linked into the program, or one registered with `group`.
#[inline]
pub(super) fn handler(group: &Group, id: usize) -> &'static HandlerVTable {
    let linked = handlers();
    match linked.get(id) {
        Some(handler) => &handler.vtable,
        None => group.slot::<TeamHandlers>().0.lock()[id - linked.len()],
    }
}

/// Equal on two PEs only if each id means the same type on both.
pub(crate) fn fingerprint() -> u64 {
    let mut hasher = DefaultHasher::new();
    for handler in handlers() {
        ((handler.vtable.name)(), (handler.vtable.type_id)()).hash(&mut hasher);
    }
    hasher.finish()
}
