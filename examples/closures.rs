//! Remote closures: run a piece of code on another PE without declaring a message for it.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --example closures
//! ```

use lamellar::prelude::*;

#[lamellar::main]
async fn main(world: World) -> lamellar::Result<()> {
    if world.my_pe() != 0 {
        return Ok(());
    }
    let last = world.num_pes() - 1;

    // A parameter names a variable in scope, which moves into the closure.
    let words = ["remote", "closures", "travel"].map(String::from);
    let join = remote!(|_, words: [String; 3]| -> String { words.join(" ") });
    let sentence = world.spawn(last, join).await?;
    assert_eq!(sentence, "remote closures travel");
    println!("PE {last} says: {sentence}");

    // A reference parameter is cloned, so the variable stays usable here.
    let numbers: Vec<u64> = (1..=1000).collect();
    let sum_share = remote!(|cx, numbers: &[u64]| -> u64 {
        numbers.iter().skip(cx.my_pe()).step_by(cx.num_pes()).sum()
    });
    let sum: u64 = world.spawn_all(sum_share).await?.iter().sum();
    assert_eq!(sum, numbers.iter().sum::<u64>());
    println!("the shares add up to {sum}");

    // A closure can send closures of its own, await them, and pass their errors on.
    let call_back = remote!(|cx| -> lamellar::Result<usize> {
        let caller = cx.team().spawn(cx.source(), remote!(|cx| -> usize { cx.source() })).await?;
        Ok(caller)
    });
    let caller = world.spawn(last, call_back).await??;
    assert_eq!(caller, last);
    println!("PE {caller} called back");
    Ok(())
}
