//! Teams: making them, working in them and passing them around.

mod forming;
mod handles;
mod registering;
mod working;

use lamellar::Team;

/// The world rank of each member.
fn members(team: &Team) -> Vec<usize> {
    (0..team.num_pes()).map(|rank| team.to_world(rank).unwrap()).collect()
}
