//! An active message: PE 0 greets every PE, and each answers.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --example hello
//! ```

use lamellar::prelude::*;

#[am]
struct Greet {
    greeting: String,
}

impl ActiveMessage for Greet {
    type Output = String;

    async fn exec(self, cx: &AmContext) -> String {
        format!("{} from PE {} of {}", self.greeting, cx.my_pe(), cx.num_pes())
    }
}

#[lamellar::main]
async fn main(world: World) -> lamellar::Result<()> {
    // The other PEs go on handling messages after they leave `main`, until all have left it.
    if world.my_pe() == 0 {
        let answers = world.spawn_all(Greet { greeting: "Hello".into() }).await?;
        assert_eq!(answers.len(), world.num_pes());
        println!("{}", answers.join("\n"));
    }
    Ok(())
}
