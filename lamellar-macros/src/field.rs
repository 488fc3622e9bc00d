//! The serde attributes that `#[am]` adds to a field: bulk copying, and the bound that it needs.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{
    Attribute, DeriveInput, Error, Field, Fields, GenericArgument, PathArguments, PathSegment,
    Result, Type, parse_quote,
};

use crate::syntax::{find_name, last_segment, leaves, unwrapped};

/// serde options that replace the derived encoding of a field.
const CUSTOM_ENCODING: &[&str] = &[
    "skip",
    "skip_serializing",
    "skip_deserializing",
    "with",
    "serialize_with",
    "deserialize_with",
    "from",
    "try_from",
    "into",
];
/// serde options under which a field's encoding depends on its container.
const SHARED_ENCODING: &[&str] = &["transparent", "untagged", "tag", "remote"];

const NUMBERS: &[&str] = &[
    "u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32", "i64", "i128", "isize", "f32",
    "f64",
];
/// Well-known types that are neither a number nor a vector.
const OTHER_TYPES: &[&str] = &[
    "bool",
    "char",
    "str",
    "String",
    "PhantomData",
    "Option",
    "HashMap",
    "HashSet",
    "BTreeMap",
    "BTreeSet",
    "VecDeque",
];

/// The facts about a message type that annotating its fields needs.
pub(crate) struct Container {
    own_names: [String; 2],
    type_parameters: Vec<Ident>,
    /// Type and const parameters.
    parameter_names: Vec<String>,
    serde_options: TokenStream,
}

impl Container {
    pub(crate) fn of(item: &DeriveInput) -> Self {
        let type_parameters: Vec<_> =
            item.generics.type_params().map(|parameter| parameter.ident.clone()).collect();
        let const_parameters = item.generics.const_params().map(|parameter| &parameter.ident);
        let parameter_names =
            type_parameters.iter().chain(const_parameters).map(Ident::to_string).collect();
        Self {
            own_names: [item.ident.to_string(), "Self".into()],
            type_parameters,
            parameter_names,
            serde_options: serde_options(&item.attrs),
        }
    }

    /// Checks and annotates the fields of a struct, or of a variant with the given attributes.
    pub(crate) fn annotate(&self, fields: &mut Fields, variant: &[Attribute]) -> Result<()> {
        let inherited =
            TokenStream::from_iter([self.serde_options.clone(), serde_options(variant)]);
        for field in fields {
            self.annotate_field(field, &inherited)?;
        }
        Ok(())
    }

    fn annotate_field(&self, field: &mut Field, inherited: &TokenStream) -> Result<()> {
        let own = serde_options(&field.attrs);
        let has_option = |names: &[&str]| find_name(quote!(#inherited #own), names).is_some();
        if has_option(CUSTOM_ENCODING) {
            return Ok(());
        }
        let ty = &field.ty;
        reject_references(ty)?;

        let is_recursive = find_name(ty, &self.own_names).is_some();
        let is_bulk =
            own.is_empty() && !has_option(SHARED_ENCODING) && !is_recursive && may_be_numbers(ty);
        if is_bulk {
            field.attrs.push(parse_quote!(#[serde(with = "::lamellar::__private::bulk")]));
        }

        if find_name(ty, &self.parameter_names).is_none() {
            return Ok(());
        }
        // Every generic field gets a bound, not only those that `with` leaves without one: the
        // `T: Deserialize<'de>` that serde would infer is ambiguous beside a `T: Value`.
        let bound = match (has_option(&["bound"]), is_bulk, is_recursive) {
            (true, false, _) => return Ok(()),
            (true, true, _) => quote!(#ty: 'static),
            (false, _, false) => quote!(#ty: ::lamellar::Value),
            // A bound on the field's type would depend on itself.
            (false, _, true) => {
                let parameters = &self.type_parameters;
                let used = parameters.iter().filter(|p| find_name(ty, &[p.to_string()]).is_some());
                quote!(#(#used: ::lamellar::Value),*)
            }
        };
        let bound = bound.to_string();
        field.attrs.push(parse_quote!(#[serde(bound = #bound)]));
        Ok(())
    }
}

/// The `serde` attributes among `attributes`, those under `cfg_attr` included.
fn serde_options(attributes: &[Attribute]) -> TokenStream {
    let is_serde = |attribute: &&Attribute| {
        attribute.path().is_ident("serde")
            || attribute.path().is_ident("cfg_attr") && find_name(attribute, &["serde"]).is_some()
    };
    attributes.iter().filter(is_serde).map(ToTokens::to_token_stream).collect()
}

fn reject_references(ty: &Type) -> Result<()> {
    // In a field, a reference at any depth has to spell out its lifetime.
    let is_reference = |pair: &[TokenTree]| {
        matches!(pair, [TokenTree::Punct(and), TokenTree::Punct(tick)]
            if and.as_char() == '&' && tick.as_char() == '\'')
    };
    if leaves(ty).windows(2).any(is_reference) && find_name(ty, &["PhantomData"]).is_none() {
        let message = "a reference means nothing on another PE: use an owned type, \
                       such as `String` or `Vec<T>`";
        return Err(Error::new_spanned(ty, message));
    }
    Ok(())
}

/// Whether `ty` could turn out to be a vector or boxed slice of numbers. An unknown name may be an
/// alias, so it could; the runtime decides by `TypeId`.
pub(crate) fn may_be_numbers(ty: &Type) -> bool {
    let Some(segment) = last_segment(ty) else { return is_opaque(ty) };
    match (segment.ident.to_string().as_str(), first_argument(segment)) {
        ("Vec", Some(element)) => may_be_number(element),
        ("Box", Some(Type::Slice(slice))) => may_be_number(&slice.elem),
        ("Box", Some(_)) => false,
        (name, _) => !NUMBERS.contains(&name) && !OTHER_TYPES.contains(&name),
    }
}

fn may_be_number(ty: &Type) -> bool {
    let Some(segment) = last_segment(ty) else { return is_opaque(ty) };
    let name = segment.ident.to_string();
    !["Vec", "Box"].contains(&name.as_str()) && !OTHER_TYPES.contains(&name.as_str())
}

/// Whether `ty`, which is not a plain path, could be any type: `<T as Trait>::Item` or a macro.
fn is_opaque(ty: &Type) -> bool {
    matches!(unwrapped(ty), Type::Path(_) | Type::Macro(_))
}

fn first_argument(segment: &PathSegment) -> Option<&Type> {
    let PathArguments::AngleBracketed(arguments) = &segment.arguments else { return None };
    match arguments.args.first()? {
        GenericArgument::Type(ty) => Some(unwrapped(ty)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::may_be_numbers;

    fn judged_bulk(ty: &str) -> bool {
        may_be_numbers(&syn::parse_str(ty).unwrap())
    }

    #[test]
    fn whatever_may_be_a_vector_of_numbers_is_copied_in_bulk() {
        for ty in ["Vec<f64>", "std::vec::Vec<T>", "Box<[u8]>", "Alias", "T", "<T as A>::B", "m!()"]
        {
            assert!(judged_bulk(ty), "{ty}");
        }
    }

    #[test]
    fn other_types_are_left_to_serde() {
        for ty in ["u8", "Option<T>", "(T, T)", "[u8; 4]", "Box<T>", "Vec<String>", "Vec<Vec<u8>>"]
        {
            assert!(!judged_bulk(ty), "{ty}");
        }
    }
}
