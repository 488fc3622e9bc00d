//! Handlers that send in turn: a token goes round the ring of PEs, and `quiesce` waits for it.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --example ring
//! ```

use std::sync::OnceLock;

use lamellar::prelude::*;

const LAPS: usize = 3;

/// Set on PE 0, where the token ends.
static ROUTE: OnceLock<Vec<usize>> = OnceLock::new();

#[am]
struct Token {
    route: Vec<usize>,
}

impl ActiveMessage for Token {
    type Output = ();

    async fn exec(mut self, cx: &AmContext) {
        if self.route.len() == LAPS * cx.num_pes() {
            ROUTE.set(self.route).expect("the token arrives once");
            return;
        }
        self.route.push(cx.my_pe());
        let next = (cx.my_pe() + 1) % cx.num_pes();
        // Nobody awaits this handler, so a panic here fails the next `quiesce`.
        cx.team().send(next, self).await.expect("the next PE is alive");
    }
}

#[lamellar::main]
async fn main(world: World) -> lamellar::Result<()> {
    if world.my_pe() == 0 {
        world.send(0, Token { route: Vec::new() }).await?;
    }
    world.quiesce().await?;

    if world.my_pe() == 0 {
        let route = ROUTE.get().expect("`quiesce` waits for what handlers send");
        assert_eq!(*route, Vec::from_iter(0..world.num_pes()).repeat(LAPS));
        println!("the token made {LAPS} laps in {} hops", route.len());
    }
    Ok(())
}
