//! The macros of the Lamellar runtime.
