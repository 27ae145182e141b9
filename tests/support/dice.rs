//! Seeded choices, any of which can be taken back without disturbing the others.

use super::Value;
use hlpipe::ir::Type;
use std::cell::RefCell;
use std::hash::{BuildHasher, Hash};
use std::ops::RangeInclusive;
use std::rc::Rc;

/// Names one optional part of what a seed generates.
pub type Choice = u64;

/// A stream of random choices. Each optional part gets a stream of its own.
#[derive(Clone)]
pub struct Dice {
    rng: fastrand::Rng,
    dropped: Rc<[Choice]>,
    taken: Rc<RefCell<Vec<Choice>>>,
}

impl Dice {
    pub fn new(seed: u64) -> Dice {
        Dice::without(seed, &[])
    }

    /// Dice that leave out some optional parts.
    pub fn without(seed: u64, dropped: &[Choice]) -> Dice {
        Dice { rng: fastrand::Rng::with_seed(seed), dropped: dropped.into(), taken: Rc::default() }
    }

    /// The optional parts that have been generated, each before the parts inside it.
    pub fn taken(&self) -> Vec<Choice> {
        self.taken.borrow().clone()
    }

    /// The dice for a part that is always there.
    pub fn fork(&mut self) -> Dice {
        Dice { rng: self.rng.fork(), ..self.clone() }
    }

    /// The dice for a part whose position depends on which others are there.
    pub fn named(&self, name: impl Hash) -> Dice {
        let seed = rustc_hash::FxBuildHasher.hash_one((self.rng.get_seed(), name));
        Dice { rng: fastrand::Rng::with_seed(seed), ..self.clone() }
    }

    /// The dice for an optional part, if it is to be there. Leaving it out must be simpler.
    pub fn maybe(&mut self, percent: i32) -> Option<Dice> {
        let part = self.fork();
        let choice = part.rng.get_seed();
        let is_taken = self.int(0..=99) < percent && !self.dropped.contains(&choice);
        is_taken.then(|| self.taken.borrow_mut().push(choice)).map(|()| part)
    }

    pub fn chance(&mut self, percent: i32) -> bool {
        self.maybe(percent).is_some()
    }

    /// The dice for each of up to `most` optional parts.
    pub fn some(&mut self, most: usize, percent: i32) -> Vec<Dice> {
        (0..most).filter_map(|_| self.maybe(percent)).collect()
    }

    pub fn bits(&mut self) -> u64 {
        self.rng.u64(..)
    }

    pub fn int(&mut self, range: RangeInclusive<i32>) -> i32 {
        range.start() + (self.bits() % (range.end() - range.start() + 1) as u64) as i32
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[(self.bits() % items.len() as u64) as usize].clone()
    }

    /// Picks so that the same item wins when others are missing.
    pub fn pick_by<T, K: Hash>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> K,
    ) -> Option<T> {
        let draw = self.fork();
        items.into_iter().max_by_key(|item| draw.named(key(item)).bits())
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        self.rng.fork().shuffle(items);
    }

    /// A value of any size, often at or beside a power of two or an end of the type.
    pub fn value(&mut self, ty: Type) -> Value {
        let (bits, place) = (self.bits(), self.int(0..=i32::from(ty.bits)));
        let (sign, step) = (self.pick(&[1, 1, -1]), i128::from(self.int(-1..=1)));
        match (self.int(0..=3), ty.is_float()) {
            (0, _) => Value::from_bits(ty, bits),
            (1, false) => Value::from_int(ty, sign * (i128::from(bits) & ((1 << place) - 1))),
            (2, false) => Value::from_int(ty, sign * (1 << place) + step),
            (_, false) => Value::from_int(ty, self.pick(&[0, 0, ty.range().min, 6]) + step),
            (1, true) => {
                let size = bits as f64 * 2f64.powi(place / 2 - 70);
                Value::from_float(ty, sign as f64 * size)
            }
            (2, true) => {
                let power = Value::from_int(ty, sign << place);
                Value::from_bits(ty, (i128::from(power.bits()) + step) as u64)
            }
            (_, true) => {
                let special = [0.0, 0.5, 1.0, 1.5, 2.5, 255.0, f64::INFINITY, f64::NAN];
                Value::from_float(ty, sign as f64 * self.pick(&special))
            }
        }
    }
}
