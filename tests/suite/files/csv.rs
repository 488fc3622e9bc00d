use fastrand::Rng;
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result, io};
use serde::{Deserialize, Serialize};

use super::{Folder, everything};
use crate::support::expect_error;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    item_name: String,
    price: f64,
    paid: Option<bool>,
}

async fn orders(folder: &Folder, text: &str) -> Result<Vec<Order>> {
    let path = folder.write("orders", text).await?;
    everything(&folder.team, io::csv(&folder.team, [path]).await?).await
}

#[lamellar::test(pes = [1, 2, 3, 7])]
async fn every_row_comes_once_whatever_its_quotes(world: World) -> Result<()> {
    let (folder, mut rng) = (Folder::new(&world).await?, Rng::with_seed(2));
    for round in 0..80 {
        let mut expected = Vec::new();
        for name in ["a", "b"] {
            let mut text = "item_name,price\n".to_owned();
            for number in 0..rng.usize(..=round / 2) {
                let words = ["\"", "\n", "\r\n", ",", "x", ",1\n"];
                let mut item_name =
                    String::from_iter((0..rng.usize(..9)).map(|_| words[rng.usize(..6)]));
                if rng.u8(..4) == 0 {
                    item_name = "5\" pipe".to_owned();
                    text += &item_name;
                } else {
                    text += &format!("\"{}\"", item_name.replace('"', "\"\""));
                }
                text += &format!(",{number}{}", ["\n", "\r\n", "\r"][rng.usize(..3)]);
                expected.push(Order { item_name, price: number as f64, paid: None });
            }
            folder.write(name, text).await?;
        }
        let rows = io::csv::<Order>(&world, [&folder.path]).await?;
        assert_eq!(everything(&world, rows).await?, expected);
    }
    Ok(())
}

#[lamellar::test(pes = [1, 3])]
async fn a_column_that_only_a_folder_names_is_refused(world: World) -> Result<()> {
    let folder = Folder::new(&world).await?;
    let read = async |name| {
        let path = folder.write(name, "item_name,price\ntea,2\n").await?;
        everything(&world, io::csv::<Order>(&world, [path]).await?).await
    };
    expect_error(read("Paid=true/year=7/0").await, ErrorKind::InvalidData, "folder \"Paid=true\"");
    let tea = Order { item_name: "tea".into(), price: 2.0, paid: None };
    assert_eq!(read("price=2/unpaid=7/paid=7").await?, [tea]);
    Ok(())
}

#[lamellar::test(pes = [1, 3])]
async fn files_as_people_save_them_read_as_clean_ones(world: World) -> Result<()> {
    let folder = Folder::new(&world).await?;
    let order = |name: &str, price, paid| Order { item_name: name.into(), price, paid };
    let expected = [order("tea", 1.5, Some(true)), order("jam", 2.0, None)];
    for text in [
        "item_name,price,paid\ntea,1.5,true\njam,2,\n",
        "\u{feff}\"item_name\",price,paid\r\ntea,1.5,TRUE\r\njam,2,",
        "sep=;\nItem Name;PRICE ;Paid\ntea;1,5;true\n;;\n\njam; 2 ;\n",
        "Orders, by price\t\t\n\n\tpaid\tprice\titem_name\n0\tyes\t1.5\ttea\n1\t\t2\tjam\n",
        "item_name,price,paid\ntea,1.5,1,\n\u{feff}\"item_name\",Price,paid\njam,\"2\" ,,\n",
    ] {
        assert_eq!(orders(&folder, text).await?, expected, "{text:?}");
    }
    assert_eq!(orders(&folder, "").await?, []);
    Ok(())
}

#[lamellar::test(pes = [1, 3])]
async fn what_is_ambiguous_is_refused_with_its_line(world: World) -> Result<()> {
    let folder = Folder::new(&world).await?;
    for (rows, words) in [
        ("tea,1,5", "line 12: the row has 3 cells, but the header has 2"),
        ("tea", "line 12: the row has 1 cells"),
        ("tea,\"1,234\"", "line 12: \"1,234\" in the column \"price\" has a comma"),
        ("tea,free", "line 12: \"free\" in the column \"price\" is not a number"),
        ("tea,\"1\r\njam,2", "line 12: a cell starts with a quote"),
        ("\"tea,1\r\n\"jam,2", "line 12: a cell starts with a quote"),
        ("\"Big pipe,1\r\n12\" pipe,8", "line 12: a cell starts with a quote"),
        ("tea, \"1\"", "line 12: a cell starts with a quote"),
        ("tea,free\r\n\"x\"y,1", "line 12: \"free\""),
    ] {
        let text = format!("item_name,price\r\n{}{rows}\r\nend,0\r\n", "good,1\r\n".repeat(10));
        expect_error(orders(&folder, &text).await, ErrorKind::InvalidData, words);
    }
    for (text, words) in [
        ("tea,1\n", "no column is called \"item_name\""),
        ("item_name,cost\ntea,1\n", "line 2: missing field `price`"),
        ("item_name,Price,PRICE\ntea,1,2\n", "several columns are called \"price\""),
    ] {
        expect_error(orders(&folder, text).await, ErrorKind::InvalidData, words);
    }
    expect_error(
        io::csv::<(u8, u8)>(&world, [&folder.path]).await,
        ErrorKind::Config,
        "csv_columns",
    );
    Ok(())
}

#[lamellar::test(pes = [1, 3])]
async fn what_is_written_reads_back_the_same(world: World) -> Result<()> {
    let folder = Folder::new(&world).await?;
    let names = [" padded ", "a \"b\",\r\nc", "", "=1+1", "é;\t"];
    let mine = names.map(|name| Order { item_name: name.into(), price: 0.1, paid: Some(false) });
    let mine = if world.my_pe() + 1 == world.num_pes() { mine.to_vec() } else { Vec::new() };
    let path = folder.path.join("written");
    io::write_csv(&world, &path, &mine).await?;
    let read = everything(&world, io::csv::<Order>(&world, [&path]).await?).await?;
    assert_eq!(read, world.all_gather_value(mine).await?.concat());

    let columns = io::csv_columns::<(f64, String)>(&world, [&path], ["PRICE", "item_name"]).await?;
    assert_eq!(everything(&world, columns).await?, names.map(|name| (0.1, name.to_owned())));
    Ok(())
}

#[lamellar::test(pes = [1, 3])]
async fn blank_text_and_rows_like_the_header_read_back_too(world: World) -> Result<()> {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Pair {
        left: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        right: Option<String>,
    }

    let folder = Folder::new(&world).await?;
    let path = folder.path.join("written");
    let cells = [
        None,
        Some(""),
        Some(" "),
        Some("Left"),
        Some("right"),
        Some("\"\n"),
        Some("\u{feff}left"),
    ];
    let cells = cells.map(|cell| cell.map(str::to_owned));
    let pair = |at: usize| Pair { left: cells[at / 7].clone(), right: cells[at % 7].clone() };
    let rows = Vec::from_iter((1..49).map(pair));
    io::write_csv(&world, &path, &rows).await?;
    let read = everything(&world, io::csv::<Pair>(&world, [&path]).await?).await?;
    assert_eq!(read, vec![rows; world.num_pes()].concat());

    expect_error(io::write_csv(&world, &path, [pair(0)]).await, ErrorKind::InvalidData, "no value");
    let uneven = io::write_csv(&world, &path, [vec![1], vec![1, 2]]).await;
    expect_error(uneven, ErrorKind::InvalidData, "the first has the 1 columns");

    let all_quoted = "\"left\",\"right\"\n\"\",\"\"\n\"left\",\"right\"\n\"\",\"right\"\n";
    let path = folder.write("quoted", all_quoted).await?;
    assert_eq!(everything(&world, io::csv::<Pair>(&world, [&path]).await?).await?, [pair(4)]);
    Ok(())
}

#[lamellar::test(pes = 1)]
async fn a_fields_alias_may_match_its_own_column(world: World) -> Result<()> {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Point {
        #[serde(alias = "X")]
        x: u8,
    }

    let folder = Folder::new(&world).await?;
    let rows = io::csv::<Point>(&world, [folder.write("points", "X,y\n1,2\n").await?]).await?;
    assert_eq!(everything(&world, rows).await?, [Point { x: 1 }]);
    Ok(())
}
