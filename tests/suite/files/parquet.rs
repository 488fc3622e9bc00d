use std::sync::Arc;

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result, io};
use parquet::basic::Compression;
use parquet::data_type::{ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use serde::{Deserialize, Serialize};

use super::{Folder, everything};
use crate::support::expect_error;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    price: f64,
    item_name: Option<String>,
    sizes: Vec<u8>,
    absent: Option<bool>,
}

fn order(number: i32) -> Order {
    let item_name = (number % 3 != 0).then(|| format!("item {number}"));
    Order {
        price: f64::from(number) / 100.0,
        item_name,
        sizes: vec![number as u8; 2],
        absent: None,
    }
}

fn write_column<T: DataType>(
    group: &mut SerializedRowGroupWriter<'_, Vec<u8>>,
    values: &[T::T],
    definitions: Option<&[i16]>,
    repetitions: Option<&[i16]>,
) {
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(values, definitions, repetitions).unwrap();
    column.close().unwrap();
}

fn file_of(numbers: &[i32], group_len: usize, compression: Compression) -> Vec<u8> {
    let schema = "message orders {
        optional binary Item_Name (UTF8); required int64 unread; required int32 price (DECIMAL(9,2));
        required group sizes (LIST) { repeated group list { required int32 element; } }
    }";
    let properties = WriterProperties::builder().set_compression(compression).build();
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties)).unwrap();
    for numbers in numbers.chunks(group_len) {
        let (mut group, len) = (writer.next_row_group().unwrap(), numbers.len());
        let names = Vec::from_iter(numbers.iter().map(|&number| order(number).item_name));
        let are_there = Vec::from_iter(names.iter().map(|name| i16::from(name.is_some())));
        let names = Vec::from_iter(names.iter().flatten().map(|name| name.as_str().into()));
        write_column::<ByteArrayType>(&mut group, &names, Some(&are_there), None);
        write_column::<Int64Type>(&mut group, &vec![7; len], None, None);
        write_column::<Int32Type>(&mut group, numbers, None, None);
        let sizes = Vec::from_iter(numbers.iter().flat_map(|number| [number & 0xff; 2]));
        write_column::<Int32Type>(
            &mut group,
            &sizes,
            Some(&vec![1; 2 * len]),
            Some(&[0, 1].repeat(len)),
        );
        group.close().unwrap();
    }
    writer.into_inner().unwrap()
}

#[lamellar::test(pes = [1, 2, 3, 7])]
async fn every_row_comes_once_and_in_order(world: World) -> Result<()> {
    let (folder, numbers) = (Folder::new(&world).await?, Vec::from_iter(-500..1500));
    let compressions = [
        Compression::SNAPPY,
        Compression::ZSTD(Default::default()),
        Compression::GZIP(Default::default()),
    ];
    for (index, numbers) in numbers.chunks(700).enumerate() {
        folder
            .write(
                &format!("{index}.parquet"),
                file_of(numbers, 1 + 99 * index, compressions[index]),
            )
            .await?;
    }
    folder.write("empty.parquet", file_of(&[], 1, Compression::UNCOMPRESSED)).await?;
    folder.write("_SUCCESS", "").await?;
    let copy = || file_of(&numbers[..1], 1, Compression::UNCOMPRESSED);
    folder.write("_temporary/0/0.parquet", copy()).await?;
    let named = io::parquet::<Order>(&world, [folder.write("_one", copy()).await?]).await?;
    assert_eq!(everything(&world, named).await?, [order(numbers[0])]);
    let read = everything(&world, io::parquet::<Order>(&world, [&folder.path]).await?).await?;
    assert_eq!(read, Vec::from_iter(numbers.into_iter().map(order)));
    Ok(())
}

#[lamellar::test(pes = [1, 3])]
async fn what_cannot_be_read_is_named(world: World) -> Result<()> {
    #[derive(Debug, Serialize, Deserialize)]
    struct Named {
        item_name: String,
    }

    let folder = Folder::new(&world).await?;
    let bytes = file_of(&[1, 2, 4, 5, 6], 2, Compression::SNAPPY);
    for (contents, words) in [
        (&bytes[..], "orders, row 5: in the column \"item_name\""),
        (&bytes[..bytes.len() - 1], "orders: it cannot be read as Parquet"),
        (b"item_name\ntea and biscuits\n", "orders: it cannot be read as Parquet"),
    ] {
        let rows = io::parquet::<Named>(&world, [folder.write("orders", contents).await?]).await?;
        expect_error(everything(&world, rows).await, ErrorKind::InvalidData, words);
    }
    let rows = io::parquet::<Order>(&world, [folder.write("absent=true/0", &bytes).await?]).await?;
    expect_error(everything(&world, rows).await, ErrorKind::InvalidData, "folder \"absent=true\"");
    expect_error(io::parquet::<Named>(&world, ["-"]).await, ErrorKind::InvalidData, "a pipe");
    let lines = io::lines(&world, [folder.write("orders", &bytes).await?]).await?;
    expect_error(everything(&world, lines).await, ErrorKind::InvalidData, "Parquet, where text");
    Ok(())
}
