//! Draws temperatures from 0 to 1.

use std::path::Path;
use std::{fs, io, iter};

use crate::plate::Plate;

/// A small plate's cells take several pixels, to make its longer side about this long.
const PIXELS: usize = 640;

/// From cold to hot.
const COLOURS: [[f64; 3]; 5] = [
    [8.0, 8.0, 40.0],
    [90.0, 20.0, 120.0],
    [200.0, 50.0, 70.0],
    [250.0, 150.0, 20.0],
    [255.0, 250.0, 200.0],
];

fn colour(temperature: f64) -> [u8; 3] {
    let place = temperature * (COLOURS.len() - 1) as f64;
    let index = (place as usize).min(COLOURS.len() - 2);
    let (colder, hotter, blend) = (COLOURS[index], COLOURS[index + 1], place - index as f64);
    std::array::from_fn(|channel| {
        (colder[channel] + (hotter[channel] - colder[channel]) * blend) as u8
    })
}

pub fn write(path: &Path, plate: Plate, temperatures: &[f64]) -> io::Result<()> {
    let zoom = (PIXELS / plate.rows.max(plate.columns)).max(1);
    let pixels: Vec<u8> = (temperatures.chunks(plate.columns))
        .flat_map(|row| iter::repeat_n(row, zoom).flatten())
        .flat_map(|&temperature| iter::repeat_n(colour(temperature), zoom).flatten())
        .collect();

    let mut file = Vec::new();
    let mut encoder =
        png::Encoder::new(&mut file, (plate.columns * zoom) as u32, (plate.rows * zoom) as u32);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    writer.finish()?;
    fs::write(path, file)
}
