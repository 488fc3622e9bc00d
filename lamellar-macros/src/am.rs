//! `#[am]`: checks a message type, derives serde for it and registers it.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::parse::{Parse, Parser};
use syn::spanned::Spanned;
use syn::{
    Attribute, Data, DataStruct, DeriveInput, Error, Member, Result, Token, Type, parenthesized,
    parse_quote,
};

use crate::field::{Container, may_be_numbers};
use crate::syntax::{find_name, last_segment};

pub(crate) fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut item: DeriveInput = syn::parse2(item)
        .map_err(|error| Error::new(error.span(), "`#[am]` goes on a struct or an enum"))?;
    reject_lifetimes(&item)?;
    reject_serde_derives(&item)?;
    let registered = registered_types(arguments, &item)?;
    let vectors = attachable_fields(&item);
    annotate_fields(&mut item)?;

    let registrations = registered
        .iter()
        .map(|ty| quote_spanned!(ty.span()=> ::lamellar::__private::register_message!(#ty #(, #vectors)*);));
    Ok(quote! {
        #[derive(::lamellar::__private::serde::Serialize, ::lamellar::__private::serde::Deserialize)]
        #[serde(crate = "::lamellar::__private::serde")]
        #item
        #(#registrations)*
    })
}

fn reject_lifetimes(item: &DeriveInput) -> Result<()> {
    match item.generics.lifetimes().next() {
        Some(lifetime) => Err(Error::new_spanned(
            lifetime,
            "a message cannot borrow, because it runs on another PE: let it own its data",
        )),
        None => Ok(()),
    }
}

fn reject_serde_derives(item: &DeriveInput) -> Result<()> {
    let mut derives = item.attrs.iter().filter(|attribute| attribute.path().is_ident("derive"));
    match derives.find_map(|derive| find_name(derive, &["Serialize", "Deserialize"])) {
        Some(name) => Err(Error::new_spanned(
            name,
            "`#[am]` derives `Serialize` and `Deserialize` itself: remove them here",
        )),
        None => Ok(()),
    }
}

/// The item itself, or the listed instances of a generic one.
fn registered_types(arguments: TokenStream, item: &DeriveInput) -> Result<Vec<Type>> {
    let name = &item.ident;
    let is_generic = !item.generics.params.is_empty();
    let mut types = if is_generic { Vec::new() } else { vec![parse_quote!(#name)] };
    let parser = syn::meta::parser(|argument| {
        if !argument.path.is_ident("instances") {
            return Err(argument.error("unknown argument: `#[am]` takes only `instances(...)`"));
        }
        if !is_generic {
            return Err(argument.error(format!("`{name}` is not generic: write plain `#[am]`")));
        }
        let list;
        parenthesized!(list in argument.input);
        for instance in list.parse_terminated(Type::parse, Token![,])? {
            if last_segment(&instance).is_none_or(|segment| segment.ident != *name) {
                let message = format!("expected an instance of this type: `{name}<...>`");
                return Err(Error::new_spanned(instance, message));
            }
            types.push(instance);
        }
        Ok(())
    });
    parser.parse2(arguments)?;
    Ok(types)
}

/// The fields that the runtime may take out before it encodes the message, and put back afterwards. Any
/// option could make that visible, or the field unreachable.
fn attachable_fields(item: &DeriveInput) -> Vec<Member> {
    let is_plain = |attributes: &[Attribute]| {
        let options = ["serde", "cfg", "cfg_attr", "repr"];
        !attributes
            .iter()
            .any(|attribute| options.iter().any(|name| attribute.path().is_ident(name)))
    };
    let Data::Struct(DataStruct { fields, .. }) = &item.data else { return Vec::new() };
    // A `cfg` also changes the numbers of the unnamed fields after it.
    let has_fixed_names =
        fields.iter().all(|field| field.ident.is_some() || is_plain(&field.attrs));
    let fields =
        fields.iter().zip(fields.members()).filter(|_| has_fixed_names && is_plain(&item.attrs));
    let fields = fields.filter(|(field, _)| is_plain(&field.attrs) && may_be_numbers(&field.ty));
    fields.map(|(_, member)| member).collect()
}

fn annotate_fields(item: &mut DeriveInput) -> Result<()> {
    let container = Container::of(item);
    match &mut item.data {
        Data::Struct(data) => container.annotate(&mut data.fields, &[]),
        Data::Enum(data) => {
            for variant in &mut data.variants {
                container.annotate(&mut variant.fields, &variant.attrs)?;
            }
            Ok(())
        }
        Data::Union(data) => Err(Error::new_spanned(
            data.union_token,
            "a union cannot be a message, because nothing says which field to send: use an enum",
        )),
    }
}
