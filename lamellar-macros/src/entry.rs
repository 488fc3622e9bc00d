//! `#[main]` and `#[test]`: wrap an `async fn(world: World)` in a function that starts a job.

use proc_macro2::TokenStream;
use quote::quote;
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::{Error, Expr, ExprLit, FnArg, ItemFn, Lit, Result, parse_quote};

const DEFAULT_PES: usize = 2;
const DEFAULT_TIMEOUT_SECONDS: u64 = 120;

pub(crate) fn main(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut builder = None;
    let parser = syn::meta::parser(|argument| {
        if argument.path.is_ident("builder") {
            return set_once(&mut builder, &argument);
        }
        Err(argument.error("unknown argument: expected `builder = ...`"))
    });
    parser.parse2(arguments)?;
    let builder = builder.unwrap_or_else(default_builder);

    let ItemFn { attrs, vis, sig, block, .. } = entry_point(item, true)?;
    let name = &sig.ident;
    let arguments = sig.inputs.iter().skip(1).filter_map(|input| match input {
        FnArg::Typed(typed) => Some(&typed.ty),
        FnArg::Receiver(_) => None,
    });
    Ok(quote! {
        #(#attrs)*
        #vis fn #name() -> ::std::process::ExitCode {
            #sig #block
            ::lamellar::WorldBuilder::run(#builder, ::lamellar::__private::with_error_text!(#name #(, #arguments)*))
        }
    })
}

pub(crate) fn test(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let (mut pes, mut timeout, mut builder, mut seeds) = (None, None, None, None);
    let parser = syn::meta::parser(|argument| {
        let name = argument.path.get_ident().map(ToString::to_string);
        let slot = match name.as_deref() {
            Some("pes") => &mut pes,
            Some("seeds") => &mut seeds,
            Some("timeout") => &mut timeout,
            Some("builder") => &mut builder,
            _ => {
                let message = "unknown argument: expected `pes`, `seeds`, `timeout` or `builder`";
                return Err(argument.error(message));
            }
        };
        set_once(slot, &argument)
    });
    parser.parse2(arguments)?;
    let sizes = job_sizes(pes.unwrap_or_else(|| parse_quote!(#DEFAULT_PES)))?;
    let seeds = seeds.map_or_else(|| quote!(None), |seeds| quote!(Some(#seeds)));
    let timeout = timeout.unwrap_or_else(|| parse_quote!(#DEFAULT_TIMEOUT_SECONDS));
    let builder = builder.unwrap_or_else(default_builder);

    let ItemFn { attrs, vis, sig, block, .. } = entry_point(item, false)?;
    let name = &sig.ident;
    let name_text = name.to_string();
    Ok(quote! {
        #[::core::prelude::v1::test]
        #(#attrs)*
        #vis fn #name() {
            #sig #block
            let test = ::lamellar::__private::Test {
                module: ::core::module_path!(),
                function: #name_text,
                pes: &[#(#sizes),*],
                seeds: ::core::option::Option::#seeds,
                limit: ::core::time::Duration::from_secs(#timeout),
                builder: &|| #builder,
            };
            test.run(::lamellar::__private::with_error_text!(#name))
        }
    })
}

fn default_builder() -> Expr {
    parse_quote!(::lamellar::World::builder())
}

fn set_once(slot: &mut Option<Expr>, argument: &ParseNestedMeta) -> Result<()> {
    if slot.is_some() {
        return Err(argument.error("this argument is given twice"));
    }
    *slot = Some(argument.value()?.parse()?);
    Ok(())
}

fn job_sizes(pes: Expr) -> Result<Vec<Expr>> {
    let sizes = match pes {
        Expr::Array(list) if list.elems.is_empty() => {
            return Err(Error::new_spanned(
                list,
                "the test would never run: list at least one size",
            ));
        }
        Expr::Array(list) => list.elems.into_iter().collect(),
        size => vec![size],
    };
    let is_zero = |size: &&Expr| matches!(size, Expr::Lit(ExprLit { lit: Lit::Int(int), .. }) if int.base10_digits() == "0");
    match sizes.iter().find(is_zero) {
        Some(zero) => Err(Error::new_spanned(zero, "a job needs at least one PE")),
        None => Ok(sizes),
    }
}

fn entry_point(item: TokenStream, is_main: bool) -> Result<ItemFn> {
    let function: ItemFn = syn::parse2(item)?;
    let signature = &function.sig;
    let expected = format!("`async fn {}(world: World)`", signature.ident);
    if signature.asyncness.is_none() {
        let message = format!("the function must be async: {expected}");
        return Err(Error::new_spanned(signature.fn_token, message));
    }
    if !signature.generics.params.is_empty() {
        let message = format!("the function cannot be generic: {expected}");
        return Err(Error::new_spanned(&signature.generics, message));
    }
    if !(1..=1 + usize::from(is_main)).contains(&signature.inputs.len()) {
        let rest = if is_main { "at most its clap arguments" } else { "nothing else" };
        let message = format!("the function takes the world and {rest}: {expected}");
        return Err(Error::new(signature.paren_token.span.join(), message));
    }
    Ok(function)
}
