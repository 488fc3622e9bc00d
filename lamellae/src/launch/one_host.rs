//! What takes the place of `remote/` without the feature `remote-hosts`: every PE of a job is on this host.

use std::io;
use std::marker::PhantomData;
use std::time::Instant;

use rustix::process::Pid;

use super::events::{EventQueue, HostFailure, LaunchEvent, LinkError, Poller, RemoteEvent};
use super::job_outcome::Exit;
use super::local_procs::HostCommand;
use super::output::{Forwarder, Output};
use super::{Job, Role};
use crate::contract::Result;

pub(super) struct RemoteHosts<'a>(PhantomData<&'a Poller>);

impl<'a> RemoteHosts<'a> {
    pub(super) fn new(_: &Job, _: Role, _: &'a Poller) -> Self {
        Self(PhantomData)
    }

    pub(super) fn start(
        &mut self,
        _: &Job,
        _: &mut Forwarder,
        _: &EventQueue<LaunchEvent>,
    ) -> Result<()> {
        Ok(())
    }

    pub(super) fn running(&self) -> impl Iterator<Item = usize> {
        std::iter::empty()
    }

    pub(super) fn send_command(&mut self, _: &HostCommand) {}

    pub(super) fn have_answered(&self) -> bool {
        true
    }

    pub(super) fn are_connecting(&self) -> bool {
        false
    }

    pub(super) fn abandon_unreached(&mut self) -> Vec<HostFailure> {
        Vec::new()
    }

    pub(super) fn abandon_silent(&mut self) -> Vec<HostFailure> {
        Vec::new()
    }

    pub(super) fn on_frame(
        &mut self,
        _: usize,
        _: Result<Vec<u8>, LinkError>,
        _: &Output,
    ) -> io::Result<Option<RemoteEvent>> {
        Ok(None)
    }

    pub(super) fn reap(&mut self, _: usize) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn mark_reaped(&mut self, _: Pid, _: Exit) {}

    pub(super) fn deadline(&self) -> Option<Instant> {
        None
    }

    pub(super) fn settle(&mut self, _: Instant) -> Vec<HostFailure> {
        Vec::new()
    }

    pub(super) fn finish(&self) {}

    pub(super) fn are_over(&self) -> bool {
        true
    }

    pub(super) fn shut_down(&mut self) {}
}
