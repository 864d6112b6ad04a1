//! `#[derive(Element)]`. Use it through the crate `keel`, which documents it.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, parse_macro_input, parse_quote};

/// Lets a struct whose fields are all `Element`s be sent and received.
#[proc_macro_derive(Element)]
pub fn derive_element(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    element(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

fn element(mut input: DeriveInput) -> syn::Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        let why = "only a struct can be an Element: a message could hold bits that fit no variant";
        return Err(Error::new(input.ident.span(), why));
    };
    let fields = data.fields.iter().zip(data.fields.members()).map(|(field, member)| {
        let kind = &field.ty;
        let shape = quote_spanned!(kind.span()=> <#kind as ::keel::Element>::SHAPE);
        quote!((::core::mem::offset_of!(Self, #member), #shape))
    });
    let fields: Vec<_> = fields.collect();
    for parameter in input.generics.type_params_mut() {
        parameter.bounds.push(parse_quote!(::keel::Element));
    }
    let (name, (parameters, arguments, clause)) = (&input.ident, input.generics.split_for_impl());
    Ok(quote! {
        // SAFETY: the shape lists every field where it lies, and each takes any bits.
        #[automatically_derived]
        unsafe impl #parameters ::keel::Element for #name #arguments #clause {
            const SHAPE: &'static ::keel::Shape =
                &::keel::Shape::of_struct(::core::mem::size_of::<Self>(), &[#(#fields),*]);
        }
    })
}
