//! Rearranging the lanes of vectors.

use super::{Expr, Exprs, Op, Operands, Type};

/// The lanes, sorted. With a shuffle as the key, that is the shuffle which undoes it.
pub fn lanes_by<K: Ord>(count: usize, key: impl Fn(usize) -> K) -> Vec<usize> {
    let mut lanes: Vec<usize> = (0..count).collect();
    lanes.sort_by_key(|&lane| key(lane));
    lanes
}

impl Exprs {
    /// Picks from the concatenated lanes of `sources`.
    pub fn shuffle(&mut self, sources: &[Expr], lanes: impl IntoIterator<Item = usize>) -> Expr {
        let lanes: std::sync::Arc<[u32]> = lanes.into_iter().map(|lane| lane as u32).collect();
        let ty = self.ty(sources[0]).with_lanes(lanes.len());
        self.make(Op::Shuffle(lanes), ty, sources)
    }

    /// A scalar in each of `lanes` lanes. A vector is returned as it is.
    pub fn broadcast(&mut self, value: Expr, lanes: usize) -> Expr {
        if self.ty(value).is_vector() { value } else { self.shuffle(&[value], vec![0; lanes]) }
    }

    /// A vector of integer constants.
    pub fn constants(&mut self, ty: Type, values: impl IntoIterator<Item = i64>) -> Expr {
        let values: Vec<i64> =
            values.into_iter().map(|value| ty.wrap(value.into()) as i64).collect();
        let ty = ty.with_lanes(values.len());
        self.intern_unless_constant(Op::Lanes(values.into()), ty, &[])
    }

    /// Looks through shuffles of shuffles, and drops the sources that are not used.
    pub(super) fn simplify_shuffle(
        &mut self,
        lanes: &[u32],
        ty: Type,
        sources: &[Expr],
    ) -> Option<Expr> {
        let all = self.lanes_of(sources);
        let mut picks: Vec<(Expr, usize)> = lanes.iter().map(|&lane| all[lane as usize]).collect();
        // Merging a shuffle into a wider result would repeat its work, unless it only moves scalars.
        if let &[source] = sources
            && let Op::Shuffle(inner) = &self[source].op
            && (ty.lanes <= self.ty(source).lanes || self[source].operands.len() == 1)
        {
            let all = self.lanes_of(&self[source].operands);
            picks.iter_mut().for_each(|pick| *pick = all[inner[pick.1] as usize]);
        }
        let mut used = Operands::new();
        let mut starts = vec![0];
        let mut renumbered = Vec::with_capacity(picks.len());
        for &(source, lane) in &picks {
            let position = used.iter().position(|&u| u == source).unwrap_or_else(|| {
                starts.push(starts[used.len()] + self.ty(source).lanes());
                used.push(source);
                used.len() - 1
            });
            renumbered.push((starts[position] + lane) as u32);
        }
        if let &[source] = used.as_slice() {
            match self[source].op.clone() {
                constant @ (Op::Int(_) | Op::Float(_)) => {
                    return Some(self.intern(constant, ty, &[]));
                }
                Op::Lanes(values) => {
                    return Some(self.constants(ty, picks.iter().map(|p| values[p.1])));
                }
                _ if self.ty(source) == ty && renumbered.iter().copied().eq(0..ty.lanes.into()) => {
                    return Some(source);
                }
                _ => {}
            }
        }
        (*used != *sources || renumbered != lanes)
            .then(|| self.make(Op::Shuffle(renumbered.into()), ty, &used))
    }

    fn lanes_of(&self, sources: &[Expr]) -> Vec<(Expr, usize)> {
        sources.iter().flat_map(|&s| (0..self.ty(s).lanes()).map(move |lane| (s, lane))).collect()
    }
}
