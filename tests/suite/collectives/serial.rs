//! Each collective on slices, checked against its serial result. `len` counts the items of one
//! member's block where there are blocks.

use lamellar::{Result, Team};

use crate::support::data::{Item, assert_same, combined, joined, junk, noise};

pub async fn broadcast<T: Item>(team: &Team, root: usize, len: usize) -> Result<()> {
    let mut data = noise::<T>(team.my_pe(), len);
    team.broadcast(root, &mut data).await?;
    assert_same(&data, &noise(root, len));
    Ok(())
}

pub async fn gather<T: Item>(team: &Team, root: usize, len: usize) -> Result<()> {
    let is_root = team.my_pe() == root;
    let mut all = junk::<T>(if is_root { len * team.num_pes() } else { team.my_pe() });
    let expected = if is_root { joined(0..team.num_pes(), len) } else { all.clone() };
    team.gather(root, &noise(team.my_pe(), len), &mut all).await?;
    assert_same(&all, &expected);
    Ok(())
}

pub async fn all_gather<T: Item>(team: &Team, len: usize) -> Result<()> {
    let mut all = junk::<T>(len * team.num_pes());
    team.all_gather(&noise(team.my_pe(), len), &mut all).await?;
    assert_same(&all, &joined(0..team.num_pes(), len));
    Ok(())
}

pub async fn scatter<T: Item>(team: &Team, root: usize, len: usize) -> Result<()> {
    let all =
        if team.my_pe() == root { joined(0..team.num_pes(), len) } else { junk(team.my_pe()) };
    let mut mine = junk::<T>(len);
    team.scatter(root, &all, &mut mine).await?;
    assert_same(&mine, &noise(team.my_pe(), len));
    Ok(())
}

pub async fn all_to_all<T: Item>(team: &Team, len: usize) -> Result<()> {
    let (me, size) = (team.my_pe(), team.num_pes());
    let mut incoming = junk::<T>(len * size);
    team.all_to_all(&joined((0..size).map(|to| me * size + to), len), &mut incoming).await?;
    assert_same(&incoming, &joined((0..size).map(|from| from * size + me), len));
    Ok(())
}

pub async fn reduce<T: Item>(team: &Team, root: usize, len: usize) -> Result<()> {
    let me = team.my_pe();
    let mut data = noise(me, len);
    team.reduce(root, &mut data, T::then).await?;
    assert_same(&data, &combined(if me == root { 0..team.num_pes() } else { me..me + 1 }, len));
    Ok(())
}

pub async fn all_reduce<T: Item>(team: &Team, len: usize) -> Result<()> {
    let mut data = noise(team.my_pe(), len);
    team.all_reduce(&mut data, T::then).await?;
    assert_same(&data, &combined(0..team.num_pes(), len));
    Ok(())
}

pub async fn reduce_scatter<T: Item>(team: &Team, len: usize) -> Result<()> {
    let (me, size) = (team.my_pe(), team.num_pes());
    let mut mine = junk(len);
    team.reduce_scatter(&noise(me, len * size), &mut mine, T::then).await?;
    assert_same(&mine, &combined(0..size, len * size)[me * len..][..len]);
    Ok(())
}

pub async fn scan<T: Item>(team: &Team, len: usize) -> Result<()> {
    let mut data = noise(team.my_pe(), len);
    team.scan(&mut data, T::then).await?;
    assert_same(&data, &combined(0..team.my_pe() + 1, len));
    Ok(())
}

pub async fn exclusive_scan<T: Item>(team: &Team, len: usize) -> Result<()> {
    // Not a true identity, so that it shows if it is combined with anything.
    let (me, first) = (team.my_pe(), junk(1)[0]);
    let mut data = noise(me, len);
    team.exclusive_scan(&mut data, first, T::then).await?;
    assert_same(&data, &if me == 0 { vec![first; len] } else { combined(0..me, len) });
    Ok(())
}

/// One call of each, in turn.
pub async fn every_collective<T: Item>(team: &Team, root: usize, len: usize) -> Result<()> {
    broadcast::<T>(team, root, len).await?;
    gather::<T>(team, root, len).await?;
    all_gather::<T>(team, len).await?;
    scatter::<T>(team, root, len).await?;
    all_to_all::<T>(team, len).await?;
    reduce::<T>(team, root, len).await?;
    all_reduce::<T>(team, len).await?;
    reduce_scatter::<T>(team, len).await?;
    scan::<T>(team, len).await?;
    exclusive_scan::<T>(team, len).await
}
