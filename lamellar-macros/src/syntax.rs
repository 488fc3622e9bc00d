//! Syntax helpers that the macros share.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{PathSegment, Type};

/// Strips parentheses, and the invisible ones that `macro_rules!` puts around a `$t:ty`.
pub(crate) fn unwrapped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => unwrapped(&group.elem),
        Type::Paren(paren) => unwrapped(&paren.elem),
        _ => ty,
    }
}

/// The `Vec<T>` of `std::vec::Vec<T>`.
pub(crate) fn last_segment(ty: &Type) -> Option<&PathSegment> {
    match unwrapped(ty) {
        Type::Path(path) if path.qself.is_none() => path.path.segments.last(),
        _ => None,
    }
}

/// Every token of `syntax` in order, with the delimiters of groups left out.
pub(crate) fn leaves(syntax: impl ToTokens) -> Vec<TokenTree> {
    fn collect(tokens: TokenStream, leaves: &mut Vec<TokenTree>) {
        for token in tokens {
            match token {
                TokenTree::Group(group) => collect(group.stream(), leaves),
                leaf => leaves.push(leaf),
            }
        }
    }
    let mut leaves = Vec::new();
    collect(syntax.into_token_stream(), &mut leaves);
    leaves
}

/// The first identifier in `syntax` that is one of `names`.
pub(crate) fn find_name(syntax: impl ToTokens, names: &[impl AsRef<str>]) -> Option<Ident> {
    leaves(syntax).into_iter().find_map(|token| match token {
        TokenTree::Ident(ident) if names.iter().any(|name| ident == name) => Some(ident),
        _ => None,
    })
}
