//! Runs `lamrun` and `lamellae::launch` with real processes.

mod arguments;
mod bootstrap;
mod capture;
mod failure;
mod faults;
mod hosts;
mod keep_going;
mod lifetime;
mod output;
mod scale;
mod scripts;
mod signals;
mod support;
mod terminal;
