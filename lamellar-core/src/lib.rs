//! The engine of the Lamellar runtime.
