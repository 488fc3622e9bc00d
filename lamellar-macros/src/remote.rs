//! `remote!`: turns a closure into a message type, its handler and a value.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, Expr, ExprClosure, Pat, Result, ReturnType, Token, Type};

use crate::am;
use crate::syntax::{last_segment, unwrapped};

const CONTEXT_FIRST: &str = "the first parameter is the context: write `|cx, ...|` or `|_, ...|`";

pub(crate) fn expand(input: TokenStream) -> Result<TokenStream> {
    let closure = match syn::parse2(input)? {
        Expr::Closure(closure) => closure,
        other => {
            let message = "expected a closure: `remote!(|cx, name: Type| -> Output { ... })`";
            return Err(Error::new_spanned(other, message));
        }
    };
    let context = context_parameter(&closure)?;
    let captures = captures(&closure)?;
    let output = match &closure.output {
        ReturnType::Default => quote!(()),
        ReturnType::Type(_, ty) => ty.to_token_stream(),
    };
    let body = statements(&closure.body);

    // Items are not hygienic, so the name must be unlikely to clash. Reports and statistics show it.
    let line = Span::call_site().unwrap().line();
    let message = quote::format_ident!("RemoteAtLine{line}");
    let fields = captures.iter().map(Capture::field);
    let definition = am::expand(TokenStream::new(), quote!(struct #message { #(#fields),* }))?;
    let initializers = captures.iter().map(Capture::initializer);
    let bindings = captures.iter().map(Capture::binding);
    // The mixed-site span hides `self` from the body.
    Ok(quote_spanned! {Span::mixed_site()=> {
        #definition
        impl ::lamellar::ActiveMessage for #message {
            type Output = #output;
            async fn exec(self, #context) -> Self::Output {
                #(#bindings)*
                #body
            }
        }
        #message { #(#initializers),* }
    }})
}

/// The closure's first parameter, with its type.
fn context_parameter(closure: &ExprClosure) -> Result<TokenStream> {
    let is_context = |ty| match unwrapped(ty) {
        Type::Reference(reference) if reference.mutability.is_none() => {
            last_segment(&reference.elem).is_some_and(|segment| segment.ident == "AmContext")
        }
        _ => false,
    };
    match closure.inputs.first() {
        Some(name @ (Pat::Ident(_) | Pat::Wild(_))) => Ok(quote!(#name: &::lamellar::AmContext)),
        Some(Pat::Type(typed)) if is_context(&typed.ty) => Ok(typed.to_token_stream()),
        Some(other) => Err(Error::new_spanned(other, CONTEXT_FIRST)),
        None => {
            let ExprClosure { inputs_begin, inputs_end, .. } = closure;
            Err(Error::new_spanned(quote!(#inputs_begin #inputs_end), CONTEXT_FIRST))
        }
    }
}

fn captures(closure: &ExprClosure) -> Result<Vec<Capture<'_>>> {
    let mut captures: Vec<Capture> = Vec::new();
    for parameter in closure.inputs.iter().skip(1) {
        let capture = Capture::parse(parameter)?;
        let name = capture.name;
        if captures.iter().any(|earlier| earlier.name == name) {
            return Err(Error::new_spanned(name, format!("`{name}` is listed twice")));
        }
        captures.push(capture);
    }
    Ok(captures)
}

/// The body without its braces, which would be linted as needless.
fn statements(body: &Expr) -> TokenStream {
    let block = match body {
        Expr::Block(body) if body.label.is_none() && body.attrs.is_empty() => &body.block,
        Expr::Async(body) if body.attrs.is_empty() => &body.block,
        _ => return body.to_token_stream(),
    };
    block.stmts.iter().map(ToTokens::to_token_stream).collect()
}

/// A variable that travels with the closure.
struct Capture<'a> {
    name: &'a Ident,
    mutability: Option<Token![mut]>,
    ty: &'a Type,
    /// The `T` of a `&T`, which is cloned rather than moved.
    referent: Option<&'a Type>,
}

impl<'a> Capture<'a> {
    fn parse(parameter: &'a Pat) -> Result<Self> {
        let (pattern, ty) = match parameter {
            Pat::Type(typed) => (&*typed.pat, Some(&*typed.ty)),
            untyped => (untyped, None),
        };
        let variable = match pattern {
            Pat::Ident(plain) if plain.by_ref.is_none() && plain.subpat.is_none() => plain,
            _ => {
                let message = "expected the name of a variable in scope, not a pattern";
                return Err(Error::new_spanned(pattern, message));
            }
        };
        let name = &variable.ident;
        let Some(ty) = ty.filter(|ty| !matches!(ty, Type::Infer(_))) else {
            let message = format!("`{name}` needs its type, in order to travel: `{name}: Type`");
            return Err(Error::new_spanned(parameter, message));
        };
        let referent = match unwrapped(ty) {
            Type::Reference(reference) if reference.mutability.is_some() => {
                let message = format!(
                    "the closure gets a copy, so changes would not come back: \
                     write `mut {name}: Type` and return the result"
                );
                return Err(Error::new_spanned(ty, message));
            }
            Type::Reference(reference) if reference.lifetime.is_some() => {
                let message = "the closure borrows its own copy: leave out the lifetime";
                return Err(Error::new_spanned(&reference.lifetime, message));
            }
            Type::Reference(reference) => Some(&*reference.elem),
            _ => None,
        };
        Ok(Self { name, mutability: variable.mutability, ty, referent })
    }

    fn field(&self) -> TokenStream {
        let Self { name, ty, .. } = self;
        match self.referent {
            Some(referent) => quote!(#name: <#referent as ::std::borrow::ToOwned>::Owned),
            None => quote!(#name: #ty),
        }
    }

    /// Takes the variable from the sender's scope.
    fn initializer(&self) -> TokenStream {
        let name = self.name;
        let Some(referent) = self.referent else { return quote!(#name) };
        // Coercion sees through any number of references, except on the way from array to slice.
        let whole = matches!(unwrapped(referent), Type::Slice(_)).then(|| quote!([..]));
        quote!(#name: <#referent as ::std::borrow::ToOwned>::to_owned(&#name #whole))
    }

    /// Gives the variable to the body.
    fn binding(&self) -> TokenStream {
        let Self { name, mutability, ty, referent } = self;
        let field = quote_spanned!(Span::mixed_site()=> self.#name);
        match referent {
            Some(_) => {
                quote!(let #mutability #name: #ty = ::core::borrow::Borrow::borrow(&#field);)
            }
            None => quote!(let #mutability #name = #field;),
        }
    }
}
