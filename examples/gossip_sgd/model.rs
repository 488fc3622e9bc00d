//! Logistic regression.

use serde::{Deserialize, Serialize};

/// The pull towards zero, which gives a best model even where a plane separates the classes.
const DECAY: f64 = 0.01;

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub features: Vec<f64>,
    pub label: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Model {
    /// The bias, and then one for each feature.
    pub weights: Vec<f64>,
}

impl Model {
    pub fn new(features: usize) -> Self {
        Self { weights: vec![0.0; 1 + features] }
    }

    pub fn mean<'a>(features: usize, models: impl ExactSizeIterator<Item = &'a Self>) -> Self {
        let (mut mean, share) = (Self::new(features), 1.0 / models.len() as f64);
        for model in models {
            add(&mut mean.weights, share, &model.weights);
        }
        mean
    }

    pub fn distance(&self, other: &Self) -> f64 {
        self.weights.iter().zip(&other.weights).fold(0.0, |sum, (a, b)| sum.hypot(a - b))
    }

    /// Takes one step down the gradient of the loss on `rows`, if there are any.
    pub fn learn<'a>(&mut self, rows: impl Iterator<Item = &'a Row>, rate: f64) {
        let error = |row: &Row| f64::from(row.label) - 1.0 / (1.0 + (-self.log_odds(row)).exp());
        let errors: Vec<_> = rows.map(|row| (row, error(row))).collect();
        for weight in &mut self.weights[1..] {
            *weight *= 1.0 - rate * DECAY;
        }
        for (row, error) in &errors {
            let change = rate * error / errors.len() as f64;
            self.weights[0] += change;
            add(&mut self.weights[1..], change, &row.features);
        }
    }

    /// The mean cross-entropy.
    pub fn loss(&self, rows: &[Row]) -> f64 {
        let of = |row: &Row| {
            let against = if row.label { -self.log_odds(row) } else { self.log_odds(row) };
            // This is ln(1 + e^against), in a form that cannot overflow.
            against.max(0.0) + (-against.abs()).exp().ln_1p()
        };
        rows.iter().map(of).sum::<f64>() / rows.len() as f64
    }

    pub fn accuracy(&self, rows: &[Row]) -> f64 {
        let right = rows.iter().filter(|row| (self.log_odds(row) > 0.0) == row.label);
        right.count() as f64 / rows.len() as f64
    }

    fn log_odds(&self, row: &Row) -> f64 {
        let terms = self.weights[1..].iter().zip(&row.features).map(|(weight, x)| weight * x);
        self.weights[0] + terms.sum::<f64>()
    }
}

fn add(sums: &mut [f64], factor: f64, terms: &[f64]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += factor * term;
    }
}
