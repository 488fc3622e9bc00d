//! Keys whose frequencies follow Zipf's law, as those of words do.

/// Draws keys below `count`, the r-th commonest in proportion to about 1 / r. The common ones are
/// scattered among the rest.
pub fn draw(random: &mut fastrand::Rng, count: usize) -> usize {
    /// A prime, so multiplying by it permutes the keys.
    const SCATTER: usize = 2_654_435_761;
    let rank = (count as f64 + 1.0).powf(random.f64()) as usize;
    rank * SCATTER % count
}
