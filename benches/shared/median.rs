//! Shared by the benchmarks.

/// Of an even count, it is midway between the middle two. Of none, it is NaN.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut all = Vec::from_iter(values);
    all.sort_by(f64::total_cmp);
    if all.is_empty() { f64::NAN } else { f64::midpoint(all[(all.len() - 1) / 2], all[all.len() / 2]) }
}
