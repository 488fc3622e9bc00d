use std::io::Write;

use fastrand::Rng;
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result, io};

use super::{Folder, everything};
use crate::support::expect_error;

#[lamellar::test(pes = [1, 2, 3, 7])]
async fn every_line_comes_once_wherever_the_cuts_fall(world: World) -> Result<()> {
    let (folder, mut rng) = (Folder::new(&world).await?, Rng::with_seed(1));
    for round in 0..60 {
        let (mut expected, mut expected_bytes) = (Vec::new(), Vec::new());
        for name in ["a", "b/c", "d"] {
            let words = ["\n", "\r\n", "\r", "é", "x", "yz"];
            let text = String::from_iter((0..rng.usize(..=round)).map(|_| words[rng.usize(..6)]));
            expected
                .extend(text.replace("\r\n", "\n").replace('\r', "\n").lines().map(String::from));
            expected_bytes.extend(text.split_terminator('\n').map(|line| line.as_bytes().to_vec()));
            folder.write(name, text).await?;
        }
        folder.write(".hidden", "no data").await?;
        let lines = io::lines(&world, [&folder.path]).await?;
        assert_eq!(everything(&world, lines).await?, expected);
        let lines = io::byte_lines(&world, [&folder.path]).await?;
        assert_eq!(everything(&world, lines).await?, expected_bytes);
    }
    Ok(())
}

#[lamellar::test(pes = 3)]
async fn shares_are_even_and_a_line_may_span_blocks(world: World) -> Result<()> {
    let folder = Folder::new(&world).await?;
    // The CR of a CRLF is the last byte of the first block.
    let long = "x".repeat((256 << 10) - 1);
    let path = folder.write("long", format!("{long}\r\n{long}{long}{long}\nend")).await?;
    let lens = io::lines(&world, [path]).await?.map(|line| line.map(|line| line.len()));
    assert_eq!(everything(&world, lens).await?, [long.len(), 3 * long.len(), 3]);

    let path = folder.write("even", "line\n".repeat(3000)).await?;
    assert!((999..=1001).contains(&io::lines(&world, [path]).await?.count()));
    world.barrier().await
}

fn compressed(text: &[u8]) -> [(&'static str, Vec<u8>); 4] {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    let mut xz =
        lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    for writer in [&mut gzip as &mut dyn Write, &mut bzip2, &mut xz] {
        writer.write_all(text).unwrap();
    }
    let padded = [gzip.finish().unwrap(), vec![0; 9]].concat();
    let zstd = zstd::encode_all(text, 1).unwrap();
    [
        ("gzip", padded),
        ("bzip2", bzip2.finish().unwrap()),
        ("xz", xz.finish().unwrap()),
        ("zstd", zstd),
    ]
}

#[lamellar::test(pes = [1, 3])]
async fn compressed_files_and_utf16_read_as_plain_ones(world: World) -> Result<()> {
    let (folder, text) = (Folder::new(&world).await?, "\u{feff}één\r\ntwee\n");
    for (name, bytes) in compressed(text.as_bytes()) {
        let joined = folder.write("joined", bytes.repeat(2)).await?;
        let lines = everything(&world, io::lines(&world, [joined]).await?).await?;
        assert_eq!(lines, ["één", "twee", "één", "twee"], "{name}");

        let cut = folder.write("cut", &bytes[..bytes.len() - 12]).await?;
        let lines = everything(&world, io::lines(&world, [cut]).await?).await;
        expect_error(lines, ErrorKind::InvalidData, &format!("truncated or damaged {name}"));
    }
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let paths = [folder.write("utf16", utf16).await?, folder.write("plain", text).await?];
    let lines = everything(&world, io::lines(&world, paths).await?).await?;
    assert_eq!(lines, ["één", "twee", "één", "twee"]);
    Ok(())
}

#[lamellar::test(pes = 3)]
async fn errors_name_the_file_and_the_line(world: World) -> Result<()> {
    let folder = Folder::new(&world).await?;
    let missing = io::lines(&world, [folder.path.join("missing")]).await;
    expect_error(missing, ErrorKind::Io, "missing: No such file");

    let path = folder.write("latin", [&b"a\r\n".repeat(40)[..], b"caf\xe9\n"].concat()).await?;
    let lines = everything(&world, io::lines(&world, [&path]).await?).await;
    expect_error(lines, ErrorKind::InvalidData, "latin, line 41: the text is not UTF-8");

    let differing = io::lines(&world, vec![&path; 1 + world.my_pe()]).await;
    expect_error(differing, ErrorKind::Mismatch, "but rank 0 reads");

    let lines = io::lines(&world, [&path]).await?;
    folder.write("latin", "a\n").await?;
    expect_error(everything(&world, lines).await, ErrorKind::InvalidData, "has become shorter");

    let path = folder.write("binary", [7, 0, 7]).await?;
    let lines = everything(&world, io::lines(&world, [path]).await?).await;
    expect_error(lines, ErrorKind::InvalidData, "binary data");

    let path = folder.write("values", "[1, 2]\n\n[3]\n[4,]\n").await?;
    let mine = Vec::from_iter(io::json_lines::<Vec<u8>>(&world, [path]).await?);
    let mut values = world.all_gather_value(mine).await?.concat();
    expect_error(
        values.pop().unwrap(),
        ErrorKind::InvalidData,
        "values, line 4: trailing comma at column",
    );
    assert_eq!(values.into_iter().collect::<Result<Vec<_>>>()?, [vec![1, 2], vec![3]]);
    Ok(())
}

#[lamellar::test(pes = [1, 3])]
async fn a_json_field_that_only_a_folder_names_is_refused(world: World) -> Result<()> {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Sale {
        year: Option<u32>,
    }
    let folder = Folder::new(&world).await?;
    let read =
        async |paths: &[&_]| everything(&world, io::json_lines::<Sale>(&world, paths).await?).await;
    let plain = folder.write("month=1/0", "{}\n").await?;
    let named = folder.write("year=7/0", "{\"year\": 7}\n").await?;
    let unnamed = folder.write("year=8/0", "{}\n").await?;
    assert_eq!(read(&[&plain, &named]).await?, [None, Some(7)].map(|year| Sale { year }));
    expect_error(read(&[&plain, &unnamed]).await, ErrorKind::InvalidData, "folder \"year=8\"");
    Ok(())
}

#[lamellar::test(pes = 1)]
async fn a_folder_is_compared_with_flattened_fields_and_variants(world: World) -> Result<()> {
    #[derive(Debug, serde::Deserialize)]
    struct Flat<T> {
        #[serde(flatten)]
        _rest: T,
    }
    #[derive(Debug, serde::Deserialize)]
    struct Date {
        #[serde(rename = "year")]
        _year: Option<u32>,
    }
    #[derive(Debug, serde::Deserialize)]
    #[serde(tag = "type")]
    enum Event {
        Start,
        Sale(#[expect(dead_code)] Date),
    }
    #[derive(Debug, serde::Deserialize)]
    #[serde(untagged)]
    enum Either {
        Dated(#[expect(dead_code)] Date),
        Other {},
    }
    #[derive(Debug, serde::Deserialize)]
    struct Newtype(#[expect(dead_code)] Date);
    #[derive(Debug, serde::Deserialize)]
    struct Required {
        #[serde(rename = "year")]
        _year: u32,
    }
    async fn refusals<T: serde::de::DeserializeOwned>(world: &World, name: &str) -> Result<String> {
        let folder = Folder::new(world).await?;
        let text =
            "{\"type\":\"Start\"}\n{\"type\":\"Sale\"}\n{\"type\":\"Sale\",\"year\":7}\n { }\n";
        let lines = io::json_lines::<T>(world, [folder.write(name, text).await?]).await?;
        let mark = |line: Result<T>| match line {
            Ok(_) => '.',
            Err(error) if error.to_string().contains("only in the name of the folder") => 'R',
            Err(_) => 'e',
        };
        Ok(lines.map(mark).collect())
    }
    type Texts = std::collections::HashMap<String, String>;
    type Numbers = std::collections::HashMap<String, u8>;
    assert_eq!(refusals::<Flat<Date>>(&world, "year=7/0").await?, "RR.R");
    assert_eq!(refusals::<Flat<Flat<Date>>>(&world, "Year=7/0").await?, "RR.R");
    assert_eq!(refusals::<Flat<Date>>(&world, "month=7/0").await?, "....");
    assert_eq!(refusals::<Flat<Option<Date>>>(&world, "year=7/0").await?, "RR.R");
    assert_eq!(refusals::<Flat<Option<Required>>>(&world, "year=7/0").await?, "RR.R");
    assert_eq!(refusals::<Flat<Option<Required>>>(&world, "month=7/0").await?, "....");
    assert_eq!(refusals::<Either>(&world, "year=7/0").await?, "RR.R");
    assert_eq!(refusals::<Option<Newtype>>(&world, "year=7/0").await?, "RR.R");
    assert_eq!(refusals::<Event>(&world, "year=7/0").await?, ".R.e");
    assert_eq!(refusals::<serde_json::Value>(&world, "year=7/0").await?, "....");
    assert_eq!(refusals::<Flat<Texts>>(&world, "year=7/0").await?, "..e.");
    assert_eq!(refusals::<Numbers>(&world, "year=7/0").await?, "eee.");

    let folder = Folder::new(&world).await?;
    let path = folder.write("year=7/0", "{\"ignored\":1e999}\n").await?;
    let mut lines = io::json_lines::<Date>(&world, [path]).await?;
    expect_error(lines.next().unwrap(), ErrorKind::InvalidData, "only in the name of the folder");
    Ok(())
}

#[lamellar::test(pes = 1)]
async fn an_endless_line_is_refused(world: World) -> Result<()> {
    let mut lines = io::byte_lines(&world, ["/dev/zero"]).await?;
    expect_error(
        lines.next().unwrap(),
        ErrorKind::InvalidData,
        "record 1: a record has 64 MiB or more",
    );
    assert!(lines.next().is_none());
    Ok(())
}
