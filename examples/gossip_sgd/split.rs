//! Which rows each PE learns from, and which are held out.

use crate::model::Row;

/// Rows whose features have mean 0 and variance 1 over the shares.
#[derive(Default)]
pub struct Split {
    pub shares: Vec<Vec<Row>>,
    /// Every fifth row of each class from its second on, whatever the number of PEs.
    pub held_out: Vec<Row>,
}

impl Split {
    pub fn new(rows: Vec<Row>, pes: usize) -> Self {
        let mut seen = [0_usize; 2];
        let (mut held_out, mut training): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| {
            let seen = &mut seen[usize::from(row.label)];
            *seen += 1;
            *seen % 5 == 2
        });
        standardise(&mut training, &mut held_out);
        // Files are often sorted by class.
        fastrand::Rng::with_seed(0).shuffle(&mut training);
        let mut shares: Vec<_> = (0..pes).map(|_| Vec::new()).collect();
        for (index, row) in training.into_iter().enumerate() {
            shares[index % pes].push(row);
        }
        Self { shares, held_out }
    }
}

fn standardise(training: &mut [Row], held_out: &mut [Row]) {
    let count = training.len() as f64;
    for column in 0..training[0].features.len() {
        let values = || training.iter().map(|row| row.features[column]);
        let varies = values().any(|x| x != training[0].features[column]);
        let mean: f64 = values().map(|x| x / count).sum();
        let deviation = values().map(|x| (x - mean) / count.sqrt()).fold(0.0, f64::hypot);
        for row in training.iter_mut().chain(&mut *held_out) {
            let x = &mut row.features[column];
            *x = if varies { (*x - mean) / deviation } else { 0.0 };
        }
    }
}
