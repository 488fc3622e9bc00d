//! The handlers linked into this program, numbered alike on every PE.

use std::any::{TypeId, type_name};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::ActiveMessage;
use crate::engine::{Run, Slot, run_messages, weight_of};

/// How to run one type of message.
pub(crate) struct HandlerVTable {
    pub(crate) name: fn() -> &'static str,
    pub(crate) run: fn(&Run<'_>, &mut Slot),
    pub(crate) weight: fn() -> u64,
    pub(crate) type_id: TypeId,
}

impl HandlerVTable {
    pub(crate) const fn of<M: ActiveMessage>() -> Self {
        Self {
            name: type_name::<M>,
            run: run_messages::<M>,
            weight: weight_of::<M>,
            type_id: TypeId::of::<M>(),
        }
    }
}

/// The code of a type marked `#[am]`, and its number.
pub struct Handler {
    pub(crate) code: HandlerVTable,
    id: AtomicU32,
}

impl Handler {
    /// The handler of `M`.
    pub const fn of<M: ActiveMessage>() -> Self {
        Self { code: HandlerVTable::of::<M>(), id: AtomicU32::new(u32::MAX) }
    }

    /// Its place in `handlers`, which every engine has built before it sends anything.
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
    ($message:ty) => {
        const _: () = {
            static __LAMELLAR_HANDLER: $crate::__private::Handler =
                $crate::__private::Handler::of::<$message>();

            impl $crate::Registered for $message {
                #[inline]
                fn handler() -> &'static $crate::__private::Handler {
                    &__LAMELLAR_HANDLER
                }
            }

            $crate::__private::inventory::submit!($crate::__private::Registration(
                &__LAMELLAR_HANDLER
            ));
        };
    };
}

/// Every handler, by id. Names can coincide, so the order is that of the types' identities.
pub(crate) fn handlers() -> &'static [&'static Handler] {
    static HANDLERS: LazyLock<Vec<&Handler>> = LazyLock::new(|| {
        let mut handlers: Vec<_> = inventory::iter::<Registration>().map(|entry| entry.0).collect();
        handlers.sort_by_key(|handler| handler.code.type_id);
        (0..).zip(&handlers).for_each(|(id, handler)| handler.id.store(id, Relaxed));
        handlers
    });
    &HANDLERS
}

/// Equal on two PEs only if each id means the same type on both.
pub(crate) fn fingerprint() -> u64 {
    let mut hasher = DefaultHasher::new();
    handlers()
        .iter()
        .for_each(|handler| ((handler.code.name)(), handler.code.type_id).hash(&mut hasher));
    hasher.finish()
}
