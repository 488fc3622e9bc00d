//! The macros of the Lamellar runtime. Use them through the `lamellar` crate, which they expand to.
//!
//! They only parse, check and forward: the logic is in ordinary generic functions of the runtime.

mod am;
mod entry;
mod field;
mod remote;
mod syntax;

use proc_macro::TokenStream;

/// Makes a struct or an enum a message: derives serde's traits and registers its handler.
///
/// The handler is a plain `impl ActiveMessage`.
///
/// ```
/// use lamellar::prelude::*;
///
/// #[am(instances(Count<u32>, Count<String>))]
/// struct Count<T>(Vec<T>);
///
/// impl<T: lamellar::Value> ActiveMessage for Count<T> {
///     type Output = usize;
///
///     async fn exec(self, _: &AmContext) -> usize {
///         self.0.len()
///     }
/// }
///
/// let world = World::builder().build()?;
/// assert_eq!(world.block_on(world.spawn(0, Count(vec![7u32, 8])))?, 2);
/// world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
///
/// A generic type registers only the `instances` that it lists.
///
/// A field that is a vector or boxed slice of plain numbers travels as one copy. serde's attributes
/// work as usual; a field that has one is encoded exactly as serde would encode it.
#[proc_macro_attribute]
pub fn am(arguments: TokenStream, item: TokenStream) -> TokenStream {
    // On an error, still emit the type, so that errors at its uses do not bury the real one.
    am::expand(arguments.into(), item.clone().into()).map_or_else(|e| report(e, item), Into::into)
}

/// Makes a message from a closure.
///
/// ```
/// use lamellar::prelude::*;
///
/// let world = World::builder().build()?;
/// let (offset, table) = (0.5, vec![1.0, 2.0]);
/// let sum = remote!(|_cx, offset: f64, table: &[f64]| -> f64 { offset + table.iter().sum::<f64>() });
/// assert_eq!(world.block_on(world.spawn(0, sum))?, 3.5);
/// world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
///
/// The first parameter is the handler's `&AmContext`. Each of the others names a variable in scope
/// and gives its type. The variable is moved into the message, or cloned if the type is a reference.
/// Nothing else is captured, generic parameters included.
///
/// The body may use `.await`, `?` and `return`. Without `->` it returns `()`.
#[proc_macro]
pub fn remote(closure: TokenStream) -> TokenStream {
    remote::expand(closure.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Runs an `async fn main(world: World)` on every PE, then quiesces and shuts the world down.
///
/// The function returns any [`Termination`](std::process::Termination). The world comes from
/// `World::builder()`, or from the builder given:
///
/// ```
/// use lamellar::World;
///
/// #[lamellar::main(builder = World::builder().threads(1))]
/// async fn main(world: World) -> lamellar::Result<()> {
///     assert_eq!(world.num_threads(), 1);
///     world.barrier().await
/// }
/// ```
///
/// A second parameter is parsed with [clap](https://docs.rs/clap), which the program must depend on. Help
/// and usage errors are then printed once, and not by each PE:
/// `async fn main(world: World, arguments: Arguments)`.
#[proc_macro_attribute]
pub fn main(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let placeholder = quote::quote!(
        fn main() {}
    );
    entry::main(arguments.into(), item.into())
        .map_or_else(|e| report(e, placeholder.into()), Into::into)
}

/// Runs an `async fn(world: World)` as a test, on every PE of one job for each size in `pes`.
///
/// ```test_harness
/// use lamellar::World;
///
/// #[lamellar::test(pes = [1, 3])]
/// async fn meets(world: World) -> lamellar::Result<()> { world.barrier().await }
/// ```
///
/// | Argument | Default | Meaning |
/// |---|---|---|
/// | `pes = 3`, `pes = [1, 3]` | 2 | The sizes of the jobs. |
/// | `timeout = SECONDS` | 120 | The time after which a job fails. |
/// | `seeds = 0..100` | | Simulates each job once for each seed, whatever the backend. |
/// | `builder = EXPRESSION` | `World::builder()` | The settings of the world. |
///
/// PEs are threads, or processes if `LAMELLAR_BACKEND` names a backend other than `local` or `sim`.
/// A test for both must assume neither that PEs share statics nor that they do not.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    entry::test(arguments.into(), item.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

fn report(error: syn::Error, mut fallback: TokenStream) -> TokenStream {
    fallback.extend(TokenStream::from(error.into_compile_error()));
    fallback
}
