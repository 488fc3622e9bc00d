//! A library whose message type is private, and generic over types that only its users know.

use lamellar::prelude::*;
use lamellar::{Messenger, Result, Value};

#[am]
struct Tourist<T: Value> {
    guide: Messenger<Tourist<T>>,
    luggage: T,
    route: Vec<usize>,
}

impl<T: Value> Tourist<T> {
    async fn move_on(self) -> Result<(T, Vec<usize>)> {
        let guide = self.guide.clone();
        let team = guide.team();
        if self.route.len() == team.num_pes() {
            return Ok((self.luggage, self.route));
        }
        guide.spawn((team.my_pe() + 1) % team.num_pes(), self).await?
    }
}

impl<T: Value> ActiveMessage for Tourist<T> {
    type Output = Result<(T, Vec<usize>)>;

    async fn exec(mut self, cx: &AmContext) -> Self::Output {
        self.route.push(cx.my_pe());
        self.move_on().await
    }
}

/// Carries `luggage` once round the team, and returns it with the ranks that it visited. Collective.
pub async fn tour<T: Value>(team: &Team, luggage: T) -> Result<(T, Vec<usize>)> {
    Tourist { guide: team.register().await?, luggage, route: Vec::new() }.move_on().await
}
