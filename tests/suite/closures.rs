//! The forms of `remote!`.

use std::num::ParseIntError;
use std::time::Duration;

use lamellar::Result;
use lamellar::prelude::*;

use crate::support::next_pe;

#[lamellar::test]
async fn parameters_move_in_by_name(world: World) -> Result<()> {
    let (r#type, list) = (String::from("b"), vec![String::from("a")]);
    let append = remote!(|_, r#type: String, mut list: Vec<String>| -> Vec<String> {
        list.push(r#type);
        list
    });
    assert_eq!(world.spawn(next_pe(&world), append).await?, ["a", "b"]);
    Ok(())
}

#[lamellar::test]
async fn reference_parameters_are_cloned(world: World) -> Result<()> {
    let (owned, vector) = (String::from("owned"), vec![1.5, 2.5]);
    let (borrowed, literal, array) = (&owned, "literal", &[1, 2]);
    let show = remote!(|_,
                        owned: &String,
                        borrowed: &String,
                        literal: &str,
                        vector: &[f64],
                        array: &[u8]|
     -> String {
        format!("{owned} {borrowed} {literal} {vector:?} {array:?}")
    });
    let shown = world.spawn(next_pe(&world), show).await?;
    assert_eq!(shown, format!("{owned} {borrowed} {literal} {vector:?} {array:?}"));
    Ok(())
}

#[lamellar::test]
async fn every_spelling_of_a_closure_works(world: World) -> Result<()> {
    let pe = next_pe(&world);
    assert_eq!(world.spawn(pe, remote!(|cx: &AmContext| -> usize { cx.my_pe() })).await?, pe);
    assert_eq!(world.spawn(pe, remote!(move |_, pe: usize| -> usize { pe })).await?, pe);
    assert_eq!(world.spawn(pe, remote!(async move |cx| -> usize { cx.my_pe() })).await?, pe);
    world.spawn(pe, remote!(|cx, pe: usize| assert_eq!(cx.my_pe(), pe))).await?;
    world.spawn(pe, remote!(|cx, pe: usize| async move { assert_eq!(cx.my_pe(), pe) })).await
}

#[lamellar::test]
async fn the_body_can_return_early_and_await(world: World) -> Result<()> {
    fn reason(error: ParseIntError) -> String {
        error.to_string()
    }
    let parse = |text: &str| {
        let parse = remote!(|_, text: &str| -> Result<u8, String> {
            if text.is_empty() {
                return Ok(0);
            }
            lamellar::time::sleep(Duration::from_millis(1)).await;
            Ok(text.parse::<u8>().map_err(reason)? + 1)
        });
        world.spawn(next_pe(&world), parse)
    };
    assert_eq!(parse("").await?, Ok(0));
    assert_eq!(parse("41").await?, Ok(42));
    assert_eq!(parse("x").await?, "x".parse().map_err(reason));
    Ok(())
}

#[lamellar::test(pes = 3)]
async fn closures_nest(world: World) -> Result<()> {
    let route = vec![world.my_pe()];
    let two_hops = remote!(|cx, mut route: Vec<usize>| -> Result<Vec<usize>> {
        route.push(cx.my_pe());
        let last_hop = remote!(|cx, mut route: Vec<usize>| -> Vec<usize> {
            route.push(cx.my_pe());
            route
        });
        cx.team().spawn(next_pe(cx.team()), last_hop).await
    });
    let route = world.spawn(next_pe(&world), two_hops).await??;
    assert_eq!(route, [0, 1, 2].map(|hop| (world.my_pe() + hop) % 3));
    Ok(())
}

#[lamellar::test]
async fn the_expansion_hides_no_name(world: World) -> Result<()> {
    type Output = u8;
    fn exec(cx: Output) -> Output {
        cx + 1
    }
    let (cx, message) = (1, 2);
    let add = remote!(|_, cx: Output, message: Output| -> Output { exec(cx) + message });
    assert_eq!(world.spawn(next_pe(&world), add).await?, 4);
    Ok(())
}
