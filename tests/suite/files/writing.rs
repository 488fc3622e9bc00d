use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use lamellar::prelude::*;
use lamellar::{Error, ErrorKind, Result, io};

use super::Folder;
use crate::support::expect_error;

#[lamellar::test(pes = [1, 2, 3, 7])]
async fn a_file_is_replaced_in_rank_order_and_keeps_its_link_and_mode(world: World) -> Result<()> {
    let folder = Folder::new(&world).await?;
    let (path, link) = (folder.write("out", "old ".repeat(999)).await?, folder.path.join("link"));
    if world.my_pe() == 0 {
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        symlink(&path, &link)?;
    }
    let lines_of = |rank: usize| (0..(rank + 2) % 3 * 50).map(move |at| format!("{rank} {at}"));
    io::write_lines(&world, &link, lines_of(world.my_pe())).await?;
    let expected = String::from_iter((0..world.num_pes()).flat_map(lines_of).map(|it| it + "\n"));
    assert_eq!(fs::read_to_string(&path)?, expected);
    assert_eq!(fs::metadata(&path)?.permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(&folder.path)?.count(), 2);

    world.barrier().await?;
    if world.my_pe() == 0 {
        fs::remove_file(&path)?;
    }
    io::write_lines(&world, &link, ["new"]).await?;
    assert_eq!(fs::read_to_string(&path)?, "new\n".repeat(world.num_pes()));
    world.barrier().await
}

#[lamellar::test(pes = 3)]
async fn a_failure_on_one_member_leaves_the_old_file(world: World) -> Result<()> {
    let folder = Folder::new(&world).await?;
    let path = folder.write("out", "old").await?;
    let last =
        if world.my_pe() == 1 { Err(Error::new(ErrorKind::Other, "bad row")) } else { Ok("b") };
    let written = io::try_write_lines(&world, &path, [Ok("a"), last]).await;
    assert_eq!(expect_error(written, ErrorKind::Other, "bad row").pe(), Some(1));

    let own = folder.path.join(world.my_pe().to_string());
    expect_error(io::write_lines(&world, own, ["a"]).await, ErrorKind::Config, "but rank 0 writes");
    let gzip = folder.path.join("out.gz");
    expect_error(io::write_lines(&world, gzip, ["a"]).await, ErrorKind::Config, "not compressed");
    let nowhere = folder.path.join("no/out");
    expect_error(io::write_lines(&world, nowhere, ["a"]).await, ErrorKind::Io, "no/out: No such");
    expect_error(io::write_lines(&world, "/dev/full", ["a"]).await, ErrorKind::Io, "No space left");

    assert_eq!(fs::read_to_string(&path)?, "old");
    assert_eq!(fs::read_dir(&folder.path)?.count(), 1);
    world.barrier().await
}
