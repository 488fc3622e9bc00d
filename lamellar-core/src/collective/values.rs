//! Collectives on serde values.

use super::Call;
use crate::{Result, Value};

impl Call<'_> {
    /// Combines every member's value in rank order, by recursive doubling.
    ///
    /// That needs a power of two, so the first few odd ranks hand their values to their even
    /// neighbours and get the result back from them.
    pub(super) async fn all_reduce_value<V: Value>(
        &self,
        mut value: V,
        combine: impl Fn(V, V) -> V,
    ) -> Result<V> {
        let (me, size) = (self.team.my_pe(), self.team.num_pes());
        let pairs = size - (1 << size.ilog2());
        let is_paired = me < 2 * pairs;
        if is_paired && me % 2 == 1 {
            self.send_value(me - 1, 0, &value)?;
            return self.receive_value(me - 1, 0).await;
        }
        if is_paired {
            value = combine(value, self.receive_value(me + 1, 0).await?);
        }
        let place = if is_paired { me / 2 } else { me - pairs };
        for bit in 0..size.ilog2() {
            let other = place ^ 1 << bit;
            let partner = other + other.min(pairs);
            self.send_value(partner, 0, &value)?;
            let theirs = self.receive_value(partner, 0).await?;
            value = if partner < me { combine(theirs, value) } else { combine(value, theirs) };
        }
        if is_paired {
            self.send_value(me + 1, 0, &value)?;
        }
        Ok(value)
    }
}
